_target_: harness.domains.table.attacks.capgd.CAPGD
