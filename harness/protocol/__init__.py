"""Which samples are attacked, how often, and what counts as a success."""
