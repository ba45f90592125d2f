"""From evidence to an order of models or groups: pooled tries, R, the pairwise tests and the verdict."""
