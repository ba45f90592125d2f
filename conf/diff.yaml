defaults:
  - _self_
  - scope
  - workspace

baseline: ???  # a stored model's name or run id
candidate: ???
dataset: null  # the data to compare on, by the name that `harness list` shows; default: what the models share
out: []  # files to write: the list as .csv or .json, pictures as .png or .html
pictures: 8  # how many samples of each list they show, up to 200
