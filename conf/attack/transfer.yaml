_target_: harness.attacks.gradient.transfer.Transfer
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
source: ???  # a stored model's name, or a glob for one run per match
norm: linf  # or l2
steps: 20
restarts: 1
step_size: null  # as a share of eps; default: 2.5 / steps
loss: ce  # or margin
targeted: false  # true aims each sample at a random other class
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
