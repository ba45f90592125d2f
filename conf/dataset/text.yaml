name: text
domain: text
path: null  # a CSV, TSV, Excel, Parquet or JSON Lines file, or AdvGLUE's JSON
text: []  # the column of the texts, or two for pairs, if it is not found
labels: null  # the column of the labels, if it is not found; for a multi-label model, also a list with one for each label
classes: []  # names in the order of the model's outputs, a file that lists them, or sorted; default: the model's own
quoting: null  # whether quotes enclose cells; default: in CSV they do, and in TSV if the whole file is written so
encoding: null  # if it is none of UTF-8, UTF-16 and Windows-1252
task: null  # of AdvGLUE; default: each one that fits the model
split_by: null  # a column, each of whose values makes a dataset of its own
subset: null  # only this one of those values
encoder: null  # to measure similarity: a folder, or a name on the hub such as sentence-transformers/all-MiniLM-L6-v2
samples: 200
budgets: {characters: 3, deepwordbug: 30, words: 0.25, disguise: 3, append: 8}
training: {epochs: 1, batch_size: 1, lr: 1, weight_decay: 0.0, shift: 0, flip: false}  # recipes refer to these two
hardening: {pgd_eps: 0, noise: 0}
grid: [0.333333333333, 0.666666666667, 1, 2]
customary_budgets: {}
