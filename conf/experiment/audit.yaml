# All that a robustness card needs, apart from a second dataset.
protocol:
  repeats: 1
attack:
  curve: grid
hydra:
  sweeper:
    params:
      attack: strongest,fgsm,pgd,square:queries=1000,corruption,certify
      attack.restarts: 2
      attack.stop_early: false
      attack.draws: 1000
