_target_: harness.domains.image.attacks.corruption.Corruption
eps: null  # the severity that a run's summary uses; default: 3
curve: []  # default: all five severities
name: all  # or one kind, such as fog for images or typos for texts
published: null  # a folder with CIFAR-10-C or ImageNet-C; default: generate the images
