"""A model, a schema and a budget as a mixed-integer program."""
