_target_: harness.attacks.unchanged.OutOfDistribution
