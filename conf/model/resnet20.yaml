# ResNet-20, with projection shortcuts.
defaults:
  - /operating_point@_here_
  - _self_

name: resnet20
