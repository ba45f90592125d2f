# VGG-16, with batch norm and two hidden layers of 512. It needs images of at least 32 × 32 pixels.
defaults:
  - /operating_point@_here_
  - _self_

name: vgg16
