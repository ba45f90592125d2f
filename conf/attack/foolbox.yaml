_target_: harness.attacks.wrappers.foolbox.Foolbox
