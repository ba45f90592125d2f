# See workspace.yaml.
store: null
# The MLflow experiment to open. Default: the one that runs are written to, or else any that holds runs.
mlflow_experiment: null
# The port on 127.0.0.1 at which the UI is served. Default: 5000, or a free one.
port: null
# Open the page in a browser.
browser: true
