_target_: harness.attacks.cascade.Cascade
eps: null  # default: the dataset's for the stages' norm
curve: []  # more budgets, or grid for the dataset's
stages: ???  # attacks in one norm, such as [fgsm,pgd:steps=50,square]; each gets the samples that survived so far
