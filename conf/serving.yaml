protocol: mlflow  # MLflow's scoring protocol, kserve for the Open Inference Protocol, or chat for OpenAI's chat API
inputs: []  # the server's names for its inputs; default: what it declares, or a table's columns
token_env: null  # the name of an environment variable that holds a bearer token
requests_per_second: null  # the most that are sent; each holds up to batch_size samples, 32 by default
concurrency: 1  # the most requests in flight at once
timeout: 60  # seconds to wait for the whole of one reply
patience: 300  # seconds to keep trying while the server is away or busy
id: null  # for chat: the server's name for the model
prompt: null  # for chat: the message, in which {text} stands for the sample, or a .txt or .md file that holds it
system_prompt: null  # for chat: a system message before it, or such a file
max_tokens: null  # for chat: the most tokens of a reply; default: enough for the longest of dataset.classes
