defaults:
  - _self_
  - selection

# See workspace.yaml.
store: null
# See workspace.yaml.
mlflow_experiment: null
