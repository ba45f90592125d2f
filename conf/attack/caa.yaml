_target_: harness.domains.table.attacks.caa.CAA
