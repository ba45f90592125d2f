# All that the card of a tabular model needs, apart from a second dataset. Attacks that do not suit the model are
# skipped.
protocol:
  repeats: 1
hydra:
  sweeper:
    # `harness audit` takes its threats in this order.
    params:
      attack: strongest,search,caa,exact,corruption
      attack.norm: l0,linf
