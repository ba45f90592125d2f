defaults:
  - /interface@_here_
  - /serving@_here_
  - _self_

name: http
url: null  # such as http://localhost:5000/invocations, http://localhost:8080/v2/models/NAME, or for chat http://localhost:8080/v1
