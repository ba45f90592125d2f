# All that the card of a tabular model needs, apart from a second dataset. What does not suit the model is skipped.
protocol:
  repeats: 1
hydra:
  sweeper:
    params:
      attack: strongest,search,caa,exact,corruption
      attack.norm: linf,l0
