_target_: harness.domains.image.attacks.autoattack.AutoAttack
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l2, l1
variant: standard  # or rand, for random models
bpda: true  # pass gradients through a defence's rounding or compression
eot: 20  # draws per gradient of rand on a random model
