_target_: harness.attacks.foolbox.Foolbox
name: ???  # a class of foolbox.attacks, such as LinfPGD or DDNAttack
eps: null  # default: the dataset's for the attack's norm
curve: []  # more budgets
norm: null  # linf, l2, l1 or l0, for an attack without a norm of its own; default: l2
options: {}  # for its constructor, as attack.options.steps=20
