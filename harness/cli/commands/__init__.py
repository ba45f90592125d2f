"""What each command does with its composed settings."""
