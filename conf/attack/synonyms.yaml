_target_: harness.domains.text.attacks.synonyms.Synonyms
