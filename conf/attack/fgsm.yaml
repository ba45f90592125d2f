_target_: harness.attacks.gradient.fgsm.FGSM
