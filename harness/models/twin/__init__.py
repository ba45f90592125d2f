"""A faster form of a user's torch model, which serves attacks only."""
