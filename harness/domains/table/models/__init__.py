"""Fitting a model to a table: scikit-learn's classifiers, the boosters, and the categories that they know."""
