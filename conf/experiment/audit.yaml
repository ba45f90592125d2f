# All that a robustness card needs, apart from a second dataset.
protocol:
  repeats: 1
attack:
  curve: grid
hydra:
  sweeper:
    params:
      attack: fgsm,pgd,square,corruption,certify
      attack.restarts: 2
      attack.stop_early: false
      attack.queries: 1000
      attack.draws: 1000
