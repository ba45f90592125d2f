defaults:
  - _self_
  - scope
  - workspace

name: ???  # a stored model's name or run id
dataset: null  # the data that was attacked, by the name that `harness list` shows; default: the model's own
out: []  # the file to write: .npz for images, .jsonl for texts and tables
