# Reduced to suit two cores: one seed, and a share of the paper's 1,000 samples and 10 repeats.
hydra:
  sweeper:
    params:
      experiment: guo2018,fixed_budget
      dataset: cifar10
      model: resnet20
      framework: torch,tensorflow
      init: native
      protocol.samples: 100
      protocol.repeats: 1
