# Adversarial training on L∞ PGD examples. The budget rises to the dataset's `pgd_eps` over the first 30% of training.
defaults:
  - standard
  - _self_

name: pgd
pgd_eps: ${dataset.hardening.pgd_eps}
