"""What each kind of run holds, in any store."""
