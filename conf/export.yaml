defaults:
  - _self_
  - scope
  - workspace

# The stored model whose examples are written, by its name or run id.
name: ???
# See aggregate.yaml.
dataset: null
# The file to write: `.npz` for images, or `.jsonl` for texts and tables. The command needs one.
out: []
