_target_: harness.domains.text.attacks.append.Append
