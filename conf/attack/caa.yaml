_target_: harness.domains.table.attacks.caa.CAA
eps: null  # in linf, a share of each feature's range; default: 0.05, and 0.5 in l2, and 1 feature in l0
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l2, l0
steps: 10  # of capgd
queries: 2000  # of the search
targeted: false  # true aims each sample at a random other class
