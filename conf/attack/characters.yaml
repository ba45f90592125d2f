_target_: harness.domains.text.attacks.characters.Characters
