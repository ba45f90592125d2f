defaults:
  - /interface@_here_
  - _self_

name: huggingface
path: null  # a name on the hub, such as microsoft/resnet-50, with @REVISION if you like; or a folder
