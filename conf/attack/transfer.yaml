_target_: harness.attacks.gradient.transfer.Transfer
