# One step, many steps and a black box over one grid of budgets: what the masking checks compare.
protocol:
  repeats: 1
attack:
  curve: grid
hydra:
  sweeper:
    params:
      attack: fgsm,pgd,square
      attack.restarts: 5
      attack.queries: 1000
