# FGSM and PGD at the dataset's default budget, where models differ more than under attacks without a budget.
hydra:
  sweeper:
    params:
      attack: fgsm,pgd
