_target_:  # one class for each domain
  - harness.domains.image.attacks.corruption.Corruption
  - harness.domains.text.attacks.corruption.Corruption
  - harness.domains.table.attacks.corruption.Corruption
