# The protocol of Guo et al. 2018 (arXiv:1811.05187), whose attacks have no budget. Add `dataset=mnist` or
# `dataset=cifar10`. Boundary then stops at its start, and cannot separate models.
protocol:
  samples: 1000
  repeats: 10
attack:
  eps: .inf
hydra:
  sweeper:
    params:
      attack: fgsm,single_pixel,boundary
