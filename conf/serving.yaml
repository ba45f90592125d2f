protocol: mlflow  # MLflow's scoring protocol, or kserve for the Open Inference Protocol
inputs: []  # the server's names for its inputs; default: what it declares, or a table's columns
token_env: null  # the name of an environment variable that holds a bearer token
requests_per_second: null  # the most that are sent; each holds up to batch_size samples, 32 by default
timeout: 60  # seconds to wait for the whole of one reply
patience: 300  # seconds to keep trying while the server is away or busy
