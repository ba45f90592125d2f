defaults:
  - _self_
  - interface@model
  - serving@model
  - scope
  - workspace
  - dataset: null

baseline: ???  # a stored model's name or run id, a model's file, an MLflow model's URI, or a served model's URL
candidate: ???
max_drop: ???  # the largest absolute loss of accuracy that passes, such as 0.02
max_class_drop: null  # the same within a rare class; null: max_drop, and 1 leaves such classes unchecked
max_false_positive_rise: null  # under evade, the largest absolute rise of that rate; null: 0.005, or a smaller max_drop
settle: false  # attack more samples until it passes or fails, or the data ends
out: []  # files to write: .json, .html, or .md for a pull request
model:  # for both files
  factory: null  # FILE.py:NAME, if they are weights
  options: {}
  baseline:  # for one file, in place of those for both
    threshold: null
    false_positive_rate: null
  candidate:
    threshold: null
    false_positive_rate: null
