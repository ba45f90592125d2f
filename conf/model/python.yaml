defaults:
  - /interface@_here_
  - _self_

name: python
factory: null  # FILE.py:NAME or package.module:NAME: a class, a function that builds the model, or the model
weights: null  # a state dict, safetensors or Keras weights
options: {}  # for the factory, as model.options.KEY=VALUE
