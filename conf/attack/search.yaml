_target_: harness.domains.table.attacks.search.Search
eps: null  # in linf, a share of each feature's range; default: 0.05, and 0.5 in l2, and 1 feature in l0
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l2, l0
queries: 2000  # hard limit per row
targeted: false  # true aims each sample at a random other class
