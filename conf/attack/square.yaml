_target_: harness.domains.image.attacks.square.Square
