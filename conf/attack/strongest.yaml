_target_: harness.domains.image.attacks.strongest.StrongestOnImages
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
access: gradients  # the most that it uses of a model: gradients, scores or labels
