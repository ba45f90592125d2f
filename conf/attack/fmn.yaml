_target_: harness.attacks.gradient.fmn.FMN
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l2, l1, l0
steps: 100
targeted: false  # true aims each sample at a random other class
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
