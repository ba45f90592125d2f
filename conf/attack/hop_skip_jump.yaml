_target_: harness.attacks.black_box.hop_skip_jump.HopSkipJump
