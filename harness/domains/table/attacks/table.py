"""The built-in attacks on tables, by kind. Paths stand for classes, so reading this imports none."""

from harness.attacks.table import GENERAL_ATTACKS

TABLE_ATTACKS = {
    **GENERAL_ATTACKS,
    "caa": "harness.domains.table.attacks.caa.CAA",
    "capgd": "harness.domains.table.attacks.capgd.CAPGD",
    "corruption": "harness.domains.table.attacks.corruption.Corruption",
    "exact": "harness.domains.table.attacks.exact.Exact",
    "search": "harness.domains.table.attacks.search.Search",
    "strongest": "harness.domains.table.attacks.strongest.StrongestOnTables",
}
