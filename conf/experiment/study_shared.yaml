# The study's control: all frameworks start from the same weights, which leaves only their arithmetic.
hydra:
  sweeper:
    params:
      experiment: fixed_budget
      dataset: mnist
      model: lenet5
      framework: torch,tensorflow,jax,pytensor
      seed: range(0,5)
      init: shared
