_target_: harness.attacks.unchanged.Clean
