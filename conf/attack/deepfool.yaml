_target_: harness.attacks.wrappers.minimum_norm.DeepFool
