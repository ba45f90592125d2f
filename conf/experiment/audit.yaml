# All that the card of an image model needs, apart from a second dataset.
protocol:
  repeats: 1
attack:
  curve: grid
hydra:
  sweeper:
    # `harness audit` takes its threats in this order.
    params:
      attack: >-
        strongest,fgsm,pgd,square:queries=1000,corruption,certify,
        spatial:eps=null:curve=null,colour:eps=null:curve=null,patch:eps=null:curve=null
      attack.restarts: 2
      attack.stop_early: false
      attack.draws: 1000
