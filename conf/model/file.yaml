# A saved model of your own.
defaults:
  - /interface@_here_
  - _self_

name: file
# A file of `.pt2`, TorchScript, Keras, ONNX, joblib, XGBoost, LightGBM or CatBoost, a SavedModel's folder, or an MLflow
# model's URI or folder.
path: null
