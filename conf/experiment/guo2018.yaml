# The protocol of Guo et al. 2018 (arXiv:1811.05187), with its unbudgeted attacks.
protocol:
  samples: 1000
  repeats: 10
attack:
  eps: .inf
hydra:
  sweeper:
    params:
      attack: fgsm,single_pixel,boundary
