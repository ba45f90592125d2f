# LeNet-1: two convolutions, and no hidden dense layer.
defaults:
  - /operating_point@_here_
  - _self_

name: lenet1
