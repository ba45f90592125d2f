_target_: harness.domains.text.attacks.paraphrases.Paraphrases
