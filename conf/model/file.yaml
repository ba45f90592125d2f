defaults:
  - /interface@_here_
  - _self_

name: file
path: null  # .pt2, TorchScript, .keras, .h5, a SavedModel, ONNX, joblib, or an MLflow model's URI or folder
