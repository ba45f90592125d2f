_target_: harness.attacks.black_box.spsa.SPSA
eps: null  # L-infinity; default: the dataset's
curve: []  # more budgets, or grid for the dataset's
directions: 32  # per step, two queries each
probe_size: 0.1  # as a share of eps
step_size: 0.2  # as a share of eps
targeted: false  # true aims each sample at a random other class
queries: 5000  # hard limit per sample
access: scores  # labels is not enough for this attack
noise: null  # standard deviation of noise on the probabilities
decimals: null  # to which they are rounded
top_k: null  # how many of them are shown
