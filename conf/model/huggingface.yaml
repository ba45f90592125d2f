# A Hugging Face classifier of images or texts.
defaults:
  - /interface@_here_
  - _self_

name: huggingface
# A name on the hub, such as `microsoft/resnet-50` or `NAME@REVISION`, or a folder.
path: null
