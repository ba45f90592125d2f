"""Rows under a schema: their features and constraints, and their cells in the user's own types."""
