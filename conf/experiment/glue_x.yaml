# Accuracy on texts from other domains, and its drop, as in GLUE-X (Yang et al. 2023). Add `-m dataset.path=A,B`, or one
# path and `dataset.split_by=COLUMN`. Chance is a possible result, so no model is refused for it.
min_accuracy: 0
protocol:
  samples: all
hydra:
  sweeper:
    params:
      dataset: text
      attack: clean
