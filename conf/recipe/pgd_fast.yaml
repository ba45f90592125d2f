# A short form of `pgd` for a first look. On `mnist_5k` it costs about as much as standard training.
defaults:
  - pgd
  - _self_

name: pgd_fast
epochs: 4
pgd_steps: 2
