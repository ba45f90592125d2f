_target_: harness.attacks.fgsm.FGSM
eps: null  # L-infinity; default: the dataset's; inf tries 1,000 step sizes
curve: []  # more budgets
