store: null  # a folder or an MLflow tracking URI; default: MLFLOW_TRACKING_URI, else mlruns
mlflow_experiment: null  # the one to open; default: where runs are written, else one that holds runs
port: null  # default: 5000, or a free one
browser: true  # open the page
