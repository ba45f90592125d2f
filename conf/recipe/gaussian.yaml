# Training on images with the dataset's Gaussian `noise`, which suits `attack=certify`.
defaults:
  - standard
  - _self_

name: gaussian
noise: ${dataset.hardening.noise}
