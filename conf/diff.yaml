defaults:
  - _self_
  - scope
  - workspace

# One stored model, by its name or run id.
baseline: ???
# The other stored model.
candidate: ???
# See aggregate.yaml.
dataset: null
# The files to write: the lists of samples as `.csv` or `.json`, or pictures as `.png` or `.html`.
out: []
# How many samples of each list a `.png` or `.html` file shows, up to 200.
pictures: 8
