defaults:
  - standard
  - _self_

name: gaussian
noise: ${dataset.hardening.noise}
