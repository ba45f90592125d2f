name: table
domain: table
path: null  # a CSV, Parquet or .xlsx file
schema: null  # a YAML file of types, bounds and constraints; default: infer one, and write it for you to edit
labels: null  # the labels' column, or one for each of several; default: the schema's, one with a usual name, or the last
classes: []  # names in the order of the model's outputs, a file that lists them, or sorted; default: the model's own
decimal: null  # point or comma, where the numbers leave it open
codes: null  # the columns whose digits are codes, such as 01067, or [] for none; default: as the model knows them
quoting: null  # whether quotes enclose cells; default: they do
encoding: null  # if it is none of UTF-8, UTF-16 and Windows-1252
samples: 500
budgets: {linf: 0.05, l2: 0.5, l0: 1}
training: {epochs: 1, batch_size: 1, lr: 1, weight_decay: 0.0, shift: 0, flip: false}  # recipes refer to these two
hardening: {pgd_eps: 0, noise: 0}
grid: [0.2, 0.5, 1, 2]
customary_budgets: {l2: 0.5}
