defaults:
  - train
  - _self_
  # The attack, or another kind of evaluation. It may carry settings and a budget, as in `pgd:steps=50@0.1`.
  - attack: strongest
  # A preset, which brings its own settings and sweep. Any key that you type replaces the preset's.
  - experiment@_global_: null

# The class that the attacker wants to escape, by name or number, or a list of classes. Only its samples are attacked,
# and the accuracies are its recall.
evade: []
attack:
  # The budget, which is the most that the attack may change a sample. A fraction such as `8/255` works, and some
  # attacks take `inf` for no limit. Default: the dataset's for the threat.
  eps: null
  # More budgets to attack at, such as `[0.05,0.2]`, or `grid` for the usual multiples of `attack.eps`.
  curve: []
dataset:
  # Corrupt the data before the attack, as `KIND@SEVERITY`, such as `fog@3`.
  corruption: null
  # The folder of CIFAR-10-C or ImageNet-C from which `dataset.corruption` reads its images. Default: the images are
  # generated.
  published: null
protocol:
  # How many correctly classified samples to attack, or `all`. Default: the dataset's.
  samples: ${dataset.samples}
  # How often a random attack tries each sample. Default: 10, or 1 for an attack that restarts itself, such as
  # `strongest`.
  repeats: null
  # The seed of the samples' order and of the attacks' noise.
  seed: 0
# Compute again what the store holds already.
force: false
