_target_: harness.domains.text.attacks.deepwordbug.DeepWordBug
