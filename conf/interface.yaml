resize: null  # one side, or [height,width]
channels: null  # 1 or 3; default: the data's, if the model takes those
bgr: false  # whether it wants blue first
range: null  # its values for black and white, such as [0,255] or [-1,1]; default: [0,1]
mean: null  # subtracted after that: one value, or one per channel
std: null  # divided by after that
layout: null  # nchw, nhwc, nhw or flat; default: what the file declares, or the first that runs
output: null  # the name or number of the scores, if it returns several things
returns: null  # logits or probabilities; default: found out from its outputs
