_target_: harness.attacks.gradient.fgsm.FGSM
eps: null  # L-infinity; default: the dataset's; inf tries 1,000 step sizes
curve: []  # more budgets, or grid for the dataset's
targeted: false  # true aims each sample at a random other class
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
