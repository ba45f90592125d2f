defaults:
  - _self_
  - scope
  - workspace

baseline: ???  # a model's name or run id
candidate: ???
max_drop: ???  # the largest absolute loss of accuracy that passes, such as 0.02
out: []  # a .json file to write
