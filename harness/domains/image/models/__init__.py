"""Fitting a model to images: its inputs, Hugging Face's classifiers, and the built-in defences."""
