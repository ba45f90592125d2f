defaults:
  - _self_
  - selection
  - scope
  - workspace

dataset: null  # the data to report on, by the name that `harness list` shows; default: what the models share
by: null  # settings or tags that form the rows, as by=[model,recipe] or by=name; default: a row per recipe
out: []  # files to write: .tex, .md, .csv
