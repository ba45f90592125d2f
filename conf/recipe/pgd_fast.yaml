# Adversarial training at about the cost of standard training on mnist_5k.
defaults:
  - pgd
  - _self_

name: pgd_fast
epochs: 4
pgd_steps: 2
