_target_: harness.domains.image.attacks.adaptive_square.AdaptiveSquare
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: linf
targeted: false  # true aims each sample at a random other class
queries: 5000  # hard limit per sample, refused ones included
access: scores  # labels is not enough for this attack
noise: null  # standard deviation of noise on the probabilities
decimals: null  # to which they are rounded
top_k: null  # how many of them are shown
