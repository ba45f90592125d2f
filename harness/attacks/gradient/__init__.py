"""Attacks on continuous inputs that follow the model's gradient."""
