_target_: harness.attacks.wrappers.foolbox.Foolbox
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
name: ???  # a class of foolbox.attacks, such as LinfPGD or DDNAttack
norm: null  # linf, l2, l1 or l0, for an attack without a norm of its own; default: l2
options: {}  # for its constructor, as attack.options.steps=20
targeted: false  # true aims each sample at a random other class
bpda: true  # pass gradients through a defence's rounding or compression
eot: 10  # draws per gradient on a random model
