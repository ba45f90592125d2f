_target_: harness.domains.image.attacks.race.Race
