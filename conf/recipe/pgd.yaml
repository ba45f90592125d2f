defaults:
  - standard
  - _self_

name: pgd
pgd_eps: ${dataset.hardening.pgd_eps}
