# RobustBench's protocol: standard AutoAttack on the whole test split, at the dataset's customary budget.
protocol:
  samples: all
  repeats: 1
attack:
  # An attack that leaves its norm to the data has null there.
  eps: ${oc.select:dataset.customary_budgets.${oc.select:attack.norm,linf},${oc.select:dataset.customary_budgets.linf,null}}
hydra:
  sweeper:
    params:
      attack: autoattack
