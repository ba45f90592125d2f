defaults:
  - _self_
  - workspace
  - framework: torch
  - dataset: mnist_5k
  - model: lenet5
  - recipe: standard

seed: 0  # of training: initial weights and data order
name: null  # default: FRAMEWORK-MODEL-DATASET-sSEED, plus any changed training setting
tags: {}  # your own labels, as tags.KEY=VALUE
train:
  epochs: ${recipe.epochs}
  batch_size: ${recipe.batch_size}
  lr: ${recipe.lr}
  weight_decay: ${recipe.weight_decay}
  shift: ${recipe.shift}
  flip: ${recipe.flip}
