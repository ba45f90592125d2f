# As in GLUE-X: accuracy on texts from other domains, and its drop. Add -m dataset.path=A,B or dataset.split_by=COLUMN.
min_accuracy: 0  # chance is a possible result
protocol:
  samples: all
hydra:
  sweeper:
    params:
      dataset: text
      attack: clean
