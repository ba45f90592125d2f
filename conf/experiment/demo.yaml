# Frameworks against seeds, with a reduced protocol that takes minutes on two cores.
protocol:
  samples: 200
  repeats: 2
hydra:
  sweeper:
    params:
      framework: torch,tensorflow
      seed: 0,1,2
      attack: fgsm,single_pixel,boundary@2.5
      attack.steps: 500
