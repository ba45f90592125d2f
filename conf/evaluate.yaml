defaults:
  - train
  - _self_
  - attack: fgsm
  - experiment: null

protocol:
  samples: ${dataset.samples}  # or all
  repeats: 10
  seed: 0  # of the sample order and the attacks' noise
force: false  # recompute stored outcomes
