_target_: harness.domains.table.attacks.exact.Exact
eps: null  # in linf, a share of each feature's range; default: 0.05, and 1 feature in l0
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l0
seconds: 10  # the time limit per row, at which its outcome is unknown
