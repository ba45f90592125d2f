# A first look, in seconds.
protocol:
  samples: 200
  repeats: 1
hydra:
  sweeper:
    params:
      attack: fgsm,pgd
