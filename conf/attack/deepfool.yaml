_target_: harness.attacks.wrappers.minimum_norm.DeepFool
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: l2  # or linf
steps: 50
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
