defaults:
  - _self_
  - scope
  - workspace

# The stored model to describe, by its name or run id.
name: ???
# See aggregate.yaml.
dataset: null
# See aggregate.yaml.
baseline: null
# The files to write: `.md` or `.html`. Default: `NAME.card.md` and `NAME.card.html`.
out: []
# See aggregate.yaml.
save: true
