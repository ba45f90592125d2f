# What `make study` runs: the default attack beside the paper's, which are shortened to fit four minutes on two cores.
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
