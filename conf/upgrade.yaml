store: null  # a folder or a database's URI; default: MLFLOW_TRACKING_URI, else mlruns
