_target_: harness.domains.image.attacks.autoattack.ApgdRatio
