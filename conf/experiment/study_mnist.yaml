# The study's main part, on MNIST.
hydra:
  sweeper:
    params:
      experiment: guo2018,fixed_budget,distances,study_shared
      dataset: mnist
      model: lenet1,lenet5
      framework: torch,tensorflow,jax,pytensor
      seed: range(0,5)
      init: native
