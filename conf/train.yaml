defaults:
  - _self_
  - workspace
  # The framework in which a built-in architecture is trained.
  - framework: torch
  # A named dataset, or the kind of your own data. `dataset.path` by itself chooses `file`, which reads images.
  - dataset: mnist_5k
  # A built-in architecture to train, or the form in which you bring a model. `model.path`, `model.factory` and
  # `model.url` choose the form by themselves.
  - model: lenet5
  # How a built-in architecture is trained.
  - recipe: standard
  # A step in front of the model, which is attacked together with the model.
  - defence: none

# The seed of training, which decides the initial weights and the order of the batches.
seed: 0
# `shared` starts every framework from the same weights and constants. `native` keeps each framework's own.
init: shared
# The model's name in the store. A stored name is enough to evaluate that model again. Default:
# `FRAMEWORK-MODEL-DATASET-sSEED` with any changed settings, or `STEM-HASH` for your file.
name: null
# Your own labels for the model, as in `tags.method=ours`. Models can be chosen and grouped by them.
tags: {}
# List what each job would compute, and change nothing.
dry_run: false
train:
  # How many passes over the training data to make. Default: the recipe's.
  epochs: ${recipe.epochs}
  # How many samples a training step takes. Default: the recipe's.
  batch_size: ${recipe.batch_size}
  # The highest learning rate of AdamW, which follows a warm-up and then decays along a cosine. Default: the recipe's.
  lr: ${recipe.lr}
  # The weight decay of AdamW. Default: the recipe's.
  weight_decay: ${recipe.weight_decay}
  # Shift each training image at random by up to this many pixels. Default: the recipe's.
  shift: ${recipe.shift}
  # Mirror training images at random. Default: the recipe's.
  flip: ${recipe.flip}
  # The standard deviation of the Gaussian noise that is added to training images. Default: the recipe's.
  noise: ${recipe.noise}
  # The L∞ budget of adversarial training. 0 trains on clean images. Default: the recipe's.
  pgd_eps: ${recipe.pgd_eps}
  # How many PGD steps make each example of adversarial training. Default: the recipe's.
  pgd_steps: ${recipe.pgd_steps}
defence:
  # Shrink each image by a random factor from this value up to 1, at a random place.
  resize: null
  # Add Gaussian noise of this standard deviation to each image.
  noise: null
  # Round each pixel value to this many bits, from 1 to 8.
  bits: null
  # Compress each image as a JPEG of this quality, from 1 to 100.
  jpeg: null
  # `true` undoes invisible characters, compatibility forms and look-alikes in each text.
  normalise: null
  # Multiply the logits by this factor. A large one, such as 10000, imitates defensive distillation.
  logit_scale: null
  # Refuse an image that shares more than this many of its 50 hashes with an earlier query, from 1 to 49.
  detector: null
  # Defences to apply in an order of your own, as in `'defence.chain=[jpeg,noise]'`. A link is a defence's name, its
  # settings, or your own code by `_target_`.
  chain: null
