defaults:
  - _self_
  - selection

source: ???  # a folder or an MLflow tracking URI
target: ???  # the same; a folder is created if need be
mlflow_experiment: null  # where in the target they go; default: MLFLOW_EXPERIMENT_NAME, else harness
attacks: []  # such as fgsm or boundary:steps=500; default: all
