# Served models

# The server's API: `mlflow` for MLflow's scoring protocol, `kserve` for the Open Inference Protocol, or `chat` for an
# OpenAI-compatible chat API.
protocol: mlflow
# The server's names for its inputs, such as `[premise,hypothesis]`. For a table, these are the columns to send.
# Default: what the server declares, or every feature.
inputs: []
# The name of the environment variable that holds a bearer token.
token_env: null
# The most requests that are sent in a second, retries included. Default: no limit.
requests_per_second: null
# The most requests that are in flight at once, up to 256.
concurrency: 1
# How many seconds to wait for the whole of one reply.
timeout: 60
# How many seconds to keep trying while the server is away or busy.
patience: 300
# For `chat`: the server's name for the model.
id: null
# For `chat`: the message, or a `.txt` or `.md` file that holds it. `{text}` stands for the sample, and `{text_pair}`
# for the second text of a pair.
prompt: null
# For `chat`: a system message to send before the prompt, or a file that holds it.
system_prompt: null
# For `chat`: the most tokens of a reply. Raise it for a model that reasons first. Default: enough for the longest of
# `dataset.classes`.
max_tokens: null
