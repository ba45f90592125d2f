"""From specs to stored runs. `run.run_specs` is the way in: it plans, checks and runs them."""
