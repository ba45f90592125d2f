"""A model as attacks see it, and the checks that fit a user's model to that."""
