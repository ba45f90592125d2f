# A model behind a URL.
defaults:
  - /interface@_here_
  - /serving@_here_
  - _self_

name: http
# The model's address, such as `http://localhost:5000/invocations` for `mlflow`, `http://localhost:8080/v2/models/NAME`
# for `kserve`, or `http://localhost:8080/v1` for `chat`.
url: null
