"""Fitting a model to texts: how it reads them, and the classifiers of transformers."""
