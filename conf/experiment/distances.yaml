# The Boundary attack with all its steps, which gives median distances and answers any budget.
protocol:
  samples: 100
  repeats: 1
hydra:
  sweeper:
    params:
      attack: boundary
      attack.stop_early: false
