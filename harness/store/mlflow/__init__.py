"""The store that MLflow keeps, its UI, and the models that users logged there."""
