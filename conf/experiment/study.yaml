# The whole framework study, which asks whether the framework changes robustness by more than the seed does.
hydra:
  sweeper:
    params:
      experiment: study_mnist,study_repeat,study_cifar10
