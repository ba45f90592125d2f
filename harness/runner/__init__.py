"""Training and evaluating against a store, without Hydra."""
