# What a query detector achieves against plain Square, and against an attacker who adapts to the detector.
protocol:
  samples: 100
  repeats: 1
hydra:
  sweeper:
    params:
      defence: none,detector
      attack: square,adaptive_square
      attack.queries: 1000
