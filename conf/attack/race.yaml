_target_: harness.domains.image.attacks.race.Race
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l2, l1, l0
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
