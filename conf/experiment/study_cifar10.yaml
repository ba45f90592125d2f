# The study on CIFAR-10, reduced to suit two cores.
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
