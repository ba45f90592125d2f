defaults:
  - _self_
  - interface@model
  - serving@model
  - workspace
  # The test data, as in `dataset.path=FILE` or `dataset=mnist`. A file's content shows whether it holds images, texts
  # or a table. Default: the stored models' own.
  - dataset: null

# The models to compare: files, URLs, MLflow URIs, `hf://NAME` or stored names. Globs work. The command needs at least
# one.
models: []
# The time limit of the whole command. The same command again goes on from where it stopped.
minutes: 10
# The reports to write, in any format of `harness aggregate`, or a folder. Each model's card goes beside the first
# report.
out: [audit.html]
# See evaluate.yaml.
evade: []
attack:
  # The budget of the first threat. Default: the one at which the models begin to break, and the customary one.
  eps: null
  # The first threat. Default: `linf` for images, `characters` for texts, `l0` for tables.
  norm: null
  # The most queries that each attack may spend on one sample. Default: each attack's own.
  queries: null
# The attacks to run in place of the usual threats, corruptions and proofs, as in
# `'attacks=[strongest@8/255,patch,corruption]'`.
attacks: []
protocol:
  # How many samples every threat gets. More follow while the verdict is open. Default: 128.
  samples: null
  # How often a random attack tries each sample. Default: 1.
  repeats: null
  # The seed of the samples' order and of the attacks' noise. Default: 0.
  seed: null
# See aggregate.yaml.
details: false
# See aggregate.yaml.
save: true
model:
  # See gate.yaml.
  factory: null
  # See model/python.yaml.
  options: {}
