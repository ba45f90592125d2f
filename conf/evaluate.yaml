defaults:
  - train
  - _self_
  - attack: strongest
  - experiment@_global_: null

evade: []  # the class that the attacker wants to escape; only its samples are attacked, and the figures are its recall
attack:
  eps: null
  curve: []
dataset:
  corruption: null  # KIND@SEVERITY, such as fog@3, to attack on top of it
  published: null  # the folder of CIFAR-10-C or ImageNet-C, for that corruption
protocol:
  samples: ${dataset.samples}  # or all
  repeats: null  # default: 1 for strongest, race, patch, spatial and colour, else 10
  seed: 0  # of the sample order and the attacks' noise
force: false  # recompute stored outcomes
