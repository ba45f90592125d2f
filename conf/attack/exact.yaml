_target_: harness.domains.table.attacks.exact.Exact
