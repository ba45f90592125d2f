# What Hydra's launchers see of a sweep. The jobs are composed beforehand, and only their numbers pass through.
job: 0
hydra:
  output_subdir: null
  job:
    name: harness
    chdir: false
  sweep:
    subdir: .
