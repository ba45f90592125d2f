# LeNet-4: two convolutions and one hidden dense layer.
defaults:
  - /operating_point@_here_
  - _self_

name: lenet4
