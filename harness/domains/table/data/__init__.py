"""Reading tables and their schemas."""
