"""One module for each form in which users bring a model."""
