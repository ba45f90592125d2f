# RobustBench's protocol: standard AutoAttack on the whole test split, at the customary budget.
protocol:
  samples: all
  repeats: 1
attack:
  eps: ${dataset.customary_budgets.${oc.select:attack.norm,linf}}
hydra:
  sweeper:
    params:
      attack: autoattack
