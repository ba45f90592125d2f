"""From specs to results: planning, training, evaluating, checkpoints and workers. No Hydra."""
