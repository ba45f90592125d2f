_target_: harness.attacks.black_box.hop_skip_jump.HopSkipJump
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
stop_early: true  # false runs to the end, which answers any budget and gives median distances
norm: l2  # or linf
probes: 30  # in the first step
targeted: false  # true aims each sample at a random other class
queries: 5000  # hard limit per sample
