defaults:
  - /interface@_here_
  - _self_

name: file
path: null  # .pt2, TorchScript, Keras, a SavedModel, ONNX, joblib, XGBoost, LightGBM, CatBoost, or an MLflow model's URI or folder
