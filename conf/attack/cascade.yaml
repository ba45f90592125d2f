_target_: harness.attacks.cascade.Cascade
