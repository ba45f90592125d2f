# A one-step, a many-step and a black-box attack over one grid of budgets. The masking checks compare these three.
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
