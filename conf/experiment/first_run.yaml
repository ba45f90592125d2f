# What `make study` runs: standard against adversarial training, under the default attack and shortened forms of those
# of `guo2018`.
protocol:
  samples: 200
  repeats: 1
hydra:
  sweeper:
    params:
      framework: torch,tensorflow
      recipe: standard,pgd_fast
      seed: 0,1,2
      attack: strongest@0.2,fgsm@0.2,single_pixel,boundary@4
      attack.positions: 50
      attack.steps: 150
