defaults:
  - _self_
  - interface@model
  - scope
  - workspace
  - dataset: null

baseline: ???  # a stored model's name or run id, a model's file, or an MLflow model's URI
candidate: ???
max_drop: ???  # the largest absolute loss of accuracy that passes, such as 0.02
out: []  # a .json file to write
model:  # for both files
  factory: null  # FILE.py:NAME, if they are weights
  options: {}
