defaults:
  - _self_
  - selection

# The store to copy from: a folder or an MLflow tracking URI.
source: ???
# The store to copy to. A missing folder is created.
target: ???
# The experiment of the target that gets the runs. Default: `MLFLOW_EXPERIMENT_NAME`, or else `harness`.
mlflow_experiment: null
# The attacks whose runs are copied, as in `'attacks=[fgsm,boundary:steps=500]'`. Default: all.
attacks: []
