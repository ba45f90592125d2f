"""Rows of a table, under a schema."""
