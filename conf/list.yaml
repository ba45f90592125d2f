defaults:
  - _self_
  - selection

store: null  # a folder or an MLflow tracking URI; default: MLFLOW_TRACKING_URI, else mlruns
mlflow_experiment: null  # where the suggested commands write; all experiments are listed
