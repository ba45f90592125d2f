"""Choosing the models, data and attacks that a result is about, and lining up their stored outcomes."""
