"""Evaluations that prove a sample safe. Those for tables are in `domains/table/`."""
