# The store, the device and limits

# The folder or MLflow tracking URI in which runs are kept. Default: `MLFLOW_TRACKING_URI`, or else `mlruns`.
store: null
# The MLflow experiment that new runs are written to. Runs are read from every experiment. Default:
# `MLFLOW_EXPERIMENT_NAME`, or else `harness`.
mlflow_experiment: null
# The folder in which named datasets are looked for, and into which they are downloaded. Default: `HARNESS_DATA_DIR`, or
# else your cache folder.
data_dir: null
# Where models run: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if the framework sees one.
device: auto
# The most samples in one pass of the model, or in one request to a served model. Training has `train.batch_size`
# instead. Default: what suits the model, and 32 for a request.
batch_size: null
# The most samples that one command may send to served models and functions, retries included. Default: 100,000 over the
# network.
max_queries: null
# Allow a model's files to run Python code as they load, as a pickle does. A model or defence that someone else stored
# needs this too, if it has code or a URL.
trust: false
# A model of yours is refused if its clean accuracy is below this share, which catches wrong preprocessing. 0 turns the
# check off. Default: near chance.
min_accuracy: null
