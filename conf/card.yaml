defaults:
  - _self_
  - scope
  - workspace

name: ???  # a stored model's name or run id
dataset: null  # the data to report on, by the name that `harness list` shows; default: the model's own
baseline: null  # for mCE: a stored model, or alexnet on ImageNet-C
out: []  # .md and .html files to write; default: NAME.card.md and NAME.card.html
save: true  # log the card to the store
