# Accuracy on each of AdvGLUE's tasks that fits the model. Add dataset.path=dev.json.
protocol:
  samples: all
hydra:
  sweeper:
    params:
      dataset: text
      attack: clean
