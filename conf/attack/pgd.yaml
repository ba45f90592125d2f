_target_: harness.attacks.gradient.pgd.PGD
