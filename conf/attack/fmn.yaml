_target_: harness.attacks.gradient.fmn.FMN
