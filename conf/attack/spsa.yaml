_target_: harness.attacks.black_box.spsa.SPSA
