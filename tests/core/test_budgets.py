from hypothesis import given
from hypothesis import strategies as st

from harness.core.budgets import format_budget, parse_budget


@given(st.one_of(st.floats(0, 1e3), st.integers(0, 255).map(lambda level: f"{level}/255")))
def test_a_budget_survives_being_printed(typed):
    assert parse_budget(format_budget(parse_budget(typed))) == parse_budget(typed)


def test_spellings_of_a_budget():
    assert parse_budget(0.1 + 0.2) == 0.3
    assert parse_budget("8/255") == parse_budget(8 / 255) != parse_budget("0.031")
    assert format_budget(parse_budget(8 / 255)) == "8/255"
