# The figure to trust: the race, once, at the customary budget.
protocol:
  repeats: 1
attack:
  eps: ${dataset.customary_budgets.${oc.select:attack.norm,linf}}
hydra:
  sweeper:
    params:
      attack: race
