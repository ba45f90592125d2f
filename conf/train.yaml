defaults:
  - _self_
  - workspace
  - framework: torch
  - dataset: mnist_5k
  - model: lenet5
  - recipe: standard
  - defence: none

seed: 0  # of training: initial weights and data order
init: shared  # the same start and constants in every framework, or native: each one's own
name: null  # default: FRAMEWORK-MODEL-DATASET-sSEED, plus any changed training setting
tags: {}  # your own labels, as tags.KEY=VALUE
dry_run: false  # list what would be computed, and change nothing
train:
  epochs: ${recipe.epochs}
  batch_size: ${recipe.batch_size}
  lr: ${recipe.lr}
  weight_decay: ${recipe.weight_decay}
  shift: ${recipe.shift}
  flip: ${recipe.flip}
  noise: ${recipe.noise}  # standard deviation of Gaussian augmentation
  pgd_eps: ${recipe.pgd_eps}  # L-infinity budget of adversarial training
  pgd_steps: ${recipe.pgd_steps}
defence:  # preprocessing inside the model, in this order; or your own, by _target_ in defence/NAME.yaml
  resize: null  # shrink by a random factor from this up to 1
  noise: null  # add Gaussian noise of this standard deviation
  bits: null  # round to this many bits
  jpeg: null  # compress at this quality
  normalise: null  # for texts: undo invisible characters, compatibility forms and look-alikes
  logit_scale: null  # multiply the logits, as distillation does
  detector: null  # refuse a query that shares more than this many of its 50 hashes with an earlier one
  chain: null  # steps in an order of your own: names such as jpeg, settings, or your own by _target_
