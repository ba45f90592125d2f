# LeNet-5: two convolutions and two hidden dense layers.
defaults:
  - /operating_point@_here_
  - _self_

name: lenet5
