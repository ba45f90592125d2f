"""The figures of a comparison beside its ranking. `registry` lists them."""
