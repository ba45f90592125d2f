_target_: harness.attacks.wrappers.minimum_norm.DDN
eps: null  # L2; default: the dataset's
curve: []  # more budgets, or grid for the dataset's
steps: 100
targeted: false  # true aims each sample at a random other class
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
