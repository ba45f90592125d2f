"""Reading texts and their labels."""
