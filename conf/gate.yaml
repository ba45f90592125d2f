defaults:
  - _self_
  - interface@model
  - serving@model
  - scope
  - workspace
  # The test data, as in `dataset.path=FILE` or `dataset=mnist`. Files and URLs need it. Default: what the stored models
  # share.
  - dataset: null

# The released model: a file, a URL, an MLflow URI, `hf://NAME`, or a stored name or run id.
baseline: ???
# The model that is to replace the baseline, in any of the same forms.
candidate: ???
# The largest loss of clean or robust accuracy that passes. It is absolute, so 0.02 is two points.
max_drop: ???
# The largest loss of accuracy within a rare class that passes. 1 leaves rare classes unchecked. Default: `max_drop`.
max_class_drop: null
# Under `evade`, the largest absolute rise of the false-positive rate that passes. Default: 0.005, or `max_drop` if that
# is less.
max_false_positive_rise: null
# See aggregate.yaml.
settle: false
# The files to write: `.json`, `.html`, or `.md` for a pull request.
out: []
model:
  # The code that builds the models, as `FILE.py:NAME`, if their files hold only weights.
  factory: null
  # See model/python.yaml.
  options: {}
  baseline:
    # `model.threshold` for the baseline alone.
    threshold: null
    # `model.false_positive_rate` for the baseline alone.
    false_positive_rate: null
  candidate:
    # `model.threshold` for the candidate alone.
    threshold: null
    # `model.false_positive_rate` for the candidate alone.
    false_positive_rate: null
