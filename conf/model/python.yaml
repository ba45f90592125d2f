# A model that your own Python code builds.
defaults:
  - /interface@_here_
  - _self_

name: python
# A class, a function that builds the model, or the model itself, as `FILE.py:NAME` or `package.module:NAME`.
factory: null
# A file of weights to load into the model: a state dict, safetensors or Keras weights.
weights: null
# Arguments for `model.factory`, as in `model.options.depth=20`.
options: {}
