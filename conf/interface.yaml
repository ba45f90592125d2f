# A model's inputs and outputs

defaults:
  - _self_
  - /operating_point@_here_

# Resize each image for the model, to one side or `[height,width]` in pixels. The resizing is bilinear and antialiased.
resize: null
# How many channels the model takes: 1 or 3. Default: the data's, if the model runs on those.
channels: null
# The model takes the blue channel first.
bgr: false
# The model's values for black and white, such as `[0,255]` or `[-1,1]`. Default: `[0,1]`.
range: null
# What is subtracted from the image, in the units of `model.range`: one value, or one for each channel.
mean: null
# What the image is then divided by: one value, or one for each channel.
std: null
# The order of the axes that the model takes: `nchw`, `nhwc`, `nhw` or `flat`. Default: what the file declares, or else
# the first that runs.
layout: null
# The most tokens of a text that a transformers model gets. Default: the model's own limit.
max_length: null
# The name or number of the output that holds the scores, if the model returns several.
output: null
# What the model's outputs are: `logits`, `probabilities` or `labels`. Default: found from the outputs.
returns: null
# `true` if each output is a label of its own, and `false` if the highest score is the model's one answer. Default:
# found from the model.
multi_label: null
# The outputs to keep, by number or by the model's own names, in the order of the data's labels. Default: all.
classes: []
# Which weights to load from a checkpoint that holds several sets, such as `state_dict_ema`. Default: the set under a
# usual name, such as `state_dict`.
state: null
# Your own label for a model that cannot be hashed, such as a server's. Results are reused under this label, so change
# it whenever the model changes.
version: null
