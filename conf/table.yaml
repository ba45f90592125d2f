defaults:
  - _self_
  - selection
  - scope
  - workspace

# See aggregate.yaml.
dataset: null
# The settings or tags whose values form the rows, as in `'by=[model,recipe]'`. `by=name` gives each model a row.
# Default: models that differ only in their seed share a row.
by: null
# The files to write: `.tex`, `.md` or `.csv`.
out: []
