# All that the card of a tabular model needs, apart from a second dataset. What does not suit the model is skipped.
# `harness audit` takes its threats in this order.
protocol:
  repeats: 1
hydra:
  sweeper:
    params:
      attack: strongest,search,caa,exact,corruption
      attack.norm: l0,linf
