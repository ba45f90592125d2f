_target_: harness.domains.image.attacks.adaptive_square.AdaptiveSquare
