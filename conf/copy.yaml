defaults:
  - _self_
  - selection

source: ???  # a folder or an MLflow tracking URI
target: ???  # the same; a folder is created if need be
attacks: []  # such as fgsm or boundary:steps=500; default: all
