# At the dataset's default budget, where models differ more than under unbudgeted attacks.
hydra:
  sweeper:
    params:
      attack: fgsm,pgd
