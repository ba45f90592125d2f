store: null  # a folder or an MLflow tracking URI; default: MLFLOW_TRACKING_URI, else mlruns
mlflow_experiment: null  # where runs are written; default: MLFLOW_EXPERIMENT_NAME, else harness
data_dir: null  # default: HARNESS_DATA_DIR, else your cache folder
device: auto  # auto, cpu, cuda or cuda:N
batch_size: null  # the most samples in one pass of the model; default: what suits the model
max_queries: null  # the most samples that one command may send to served models and functions; default: 100,000 over the network
trust: false  # let a model's files run Python code as they load
min_accuracy: null  # below which your own model is refused; default: near chance
