_target_:  # one class for each domain
  - harness.domains.image.attacks.strongest.StrongestOnImages
  - harness.domains.text.attacks.strongest.StrongestOnTexts
  - harness.domains.table.attacks.strongest.StrongestOnTables
