"""Natural noise in texts."""
