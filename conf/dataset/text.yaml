# Your own texts, or pairs of texts.
name: text
domain: text
# A CSV, TSV, `.xlsx`, Parquet, JSON or JSON Lines file, or AdvGLUE's `dev.json`.
path: null
# The column of the texts, or two columns for pairs. Default: one with a usual heading, such as `text` or `sentence`.
text: []
# The column of the labels. A multi-label model also takes a list of columns. Default: `label`, `class`, `target` or
# `sentiment`.
labels: null
# See dataset/file.yaml.
classes: []
# Whether quotes enclose cells, or are part of the text. Default: they enclose cells in CSV, and in TSV if the whole
# file is written so.
quoting: null
# See dataset/file.yaml.
encoding: null
# The task of AdvGLUE to read. Default: each one that fits the model.
task: null
# A column, each of whose values makes a dataset of its own.
split_by: null
# Use only this value of `dataset.split_by`.
subset: null
# A sentence encoder that measures how similar each adversarial text is to its original: a folder, or a name on the
# Hugging Face hub such as `sentence-transformers/all-MiniLM-L6-v2`.
encoder: null
samples: 200
budgets: {characters: 3, deepwordbug: 30, words: 0.25, disguise: 3, append: 8}
# Recipes refer to these two.
training: {epochs: 1, batch_size: 1, lr: 1, weight_decay: 0.0, shift: 0, flip: false}
hardening: {pgd_eps: 0, noise: 0}
grid: [0.333333333333, 0.666666666667, 1, 2]
customary_budgets: {}
