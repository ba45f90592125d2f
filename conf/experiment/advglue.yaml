# Accuracy on each task of AdvGLUE (Wang et al. 2021) that fits a text model. Add `dataset.path=dev.json`.
protocol:
  samples: all
hydra:
  sweeper:
    params:
      dataset: text
      attack: clean
