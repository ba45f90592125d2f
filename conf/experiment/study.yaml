# Does the framework change robustness by more than the seed does? See docs/guide/study.md.
hydra:
  sweeper:
    params:
      experiment: study_mnist,study_repeat,study_cifar10
