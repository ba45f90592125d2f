# The default attack at the dataset's customary budget. Your own images need `attack.eps`.
attack:
  # An attack that leaves its norm to the data has null there.
  eps: ${oc.select:dataset.customary_budgets.${oc.select:attack.norm,linf},${oc.select:dataset.customary_budgets.linf,null}}
hydra:
  sweeper:
    params:
      attack: strongest
