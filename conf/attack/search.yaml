_target_: harness.domains.table.attacks.search.Search
