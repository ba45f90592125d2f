store: null  # a folder or an MLflow tracking URI; default: MLFLOW_TRACKING_URI, else mlruns
port: null  # default: 5000, or a free one
browser: true  # open the page
