defaults:
  - _self_
  - /operating_point@_here_

resize: null  # one side, or [height,width]
channels: null  # 1 or 3; default: the data's, if the model takes those
bgr: false  # whether it wants blue first
range: null  # its values for black and white, such as [0,255] or [-1,1]; default: [0,1]
mean: null  # subtracted after that: one value, or one per channel
std: null  # divided by after that
layout: null  # nchw, nhwc, nhw or flat; default: what the file declares, or the first that runs
max_length: null  # the most tokens of a text that a transformers model gets; default: its own limit
output: null  # the name or number of the scores, if it returns several things
returns: null  # logits, probabilities or labels; default: found out from its outputs
multi_label: null  # true if each output is a label of its own, which may have its own threshold; default: as its config says
classes: []  # the outputs to keep, by number or by the model's own names, in the order of the data's labels
state: null  # which weights of a checkpoint that holds several, such as state_dict_ema
version: null  # your own label for a model whose state cannot be hashed, under which its results are reused
