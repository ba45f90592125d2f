_target_: harness.attacks.gradient.pgd.PGD
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: linf  # or l2
steps: 20
restarts: 1
step_size: null  # as a share of eps; default: 2.5 / steps
loss: ce  # or margin
targeted: false  # true aims each sample at a random other class
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
stop_early: true  # false goes on after a success, which calibration under attack needs
skip_survived: false  # true assumes that a sample which survives a budget survives the smaller ones
grid: []  # with skip_survived, larger budgets to descend from besides this run's own
