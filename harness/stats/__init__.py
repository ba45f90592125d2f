"""Rates, R and their uncertainty, in NumPy and SciPy only."""
