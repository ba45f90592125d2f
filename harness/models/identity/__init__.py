"""What identifies a user's code: its objects, its source files and the packages that it uses."""
