# All that a robustness card needs, apart from a second dataset. `harness audit` takes its threats in this order.
protocol:
  repeats: 1
attack:
  curve: grid
hydra:
  sweeper:
    params:
      attack: >-
        strongest,fgsm,pgd,square:queries=1000,corruption,certify,
        spatial:eps=null:curve=null,colour:eps=null:curve=null,patch:eps=null:curve=null
      attack.restarts: 2
      attack.stop_early: false
      attack.draws: 1000
