# What `make study` runs: the paper's attacks, shortened so that twelve models take under four minutes on two cores.
protocol:
  samples: 200
  repeats: 1
hydra:
  sweeper:
    params:
      framework: torch,tensorflow
      recipe: standard,pgd_fast
      seed: 0,1,2
      attack: fgsm@0.2,single_pixel,boundary@4
      attack.positions: 50
      attack.steps: 150
