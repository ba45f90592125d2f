"""From stored outcomes to a comparison of any group of models. Imports no deep-learning framework."""
