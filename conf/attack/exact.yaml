_target_:  # one class for each domain
  - harness.domains.table.attacks.exact.Exact
  - harness.domains.image.attacks.exact.ExactOnImages
