defaults:
  - _self_
  - interface@model
  - serving@model
  - workspace
  - dataset: null

models: []  # files, URLs, MLflow models' URIs, hf://NAME or stored names, with globs if you like
minutes: 10  # the limit on the whole command; the same command goes on from there
out: [audit.html]  # reports to write, or a folder; each model's card goes beside the first
evade: []  # the class that the attacker wants to escape; only its samples are attacked, and the figures are its recall
attack:
  eps: null  # the first threat's budget; default: where the models begin to break, and the customary one
  norm: null  # the first threat; default: linf for images, characters for texts, l0 for tables
  queries: null  # the most that each attack asks about one sample
attacks: []  # such as strongest@8/255 or patch, in place of the usual threats and corruptions
protocol:
  samples: null  # that every threat gets before the verdict may end the audit; default: 128
  repeats: null  # default: 1
  seed: null  # of the sample order and the attacks' noise
details: false  # print the full report, and not only the verdict and one table
save: true  # log the comparison and the cards to the store
model:  # for all the files
  factory: null  # FILE.py:NAME, if they are weights
  options: {}
