# Your own table.
name: table
domain: table
# A CSV, Parquet or `.xlsx` file.
path: null
# A YAML file of the features' types, bounds and constraints. Default: one is inferred, and written for you to edit.
schema: null
# The column of the labels. A multi-label model also takes a list of columns. Default: the schema's `label`, or else one
# with a usual name, or else the last.
labels: null
# See dataset/file.yaml.
classes: []
# The decimal mark: `point` or `comma`. Default: found from the numbers.
decimal: null
# The columns whose digits are codes and not numbers, such as the postcode 01067, or `[]` for none. Default: as the
# model knows them.
codes: null
# Whether quotes enclose cells. Default: `true`.
quoting: null
# See dataset/file.yaml.
encoding: null
samples: 500
budgets: {linf: 0.05, l2: 0.5, l0: 1}
# Recipes refer to these two.
training: {epochs: 1, batch_size: 1, lr: 1, weight_decay: 0.0, shift: 0, flip: false}
hardening: {pgd_eps: 0, noise: 0}
grid: [0.2, 0.5, 1, 2]
customary_budgets: {l2: 0.5}
