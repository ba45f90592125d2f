# The one difference that the study's seeds 0 to 4 showed, tested alone on new seeds.
hydra:
  sweeper:
    params:
      dataset: mnist
      model: lenet5
      framework: jax,pytensor
      seed: range(5,10)
      init: native
      attack: pgd
