_target_: harness.domains.text.attacks.disguise.Disguise
