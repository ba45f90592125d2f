import contextlib
import itertools
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.parser import parse_constraint

FEATURES = [
    Feature("a", "integer", -2, 2),
    Feature("b c", "integer", -2, 2),
    Feature("job", "category", 0, 1, categories=("NA", "it's `x`")),
]
ROWS = list(itertools.product(range(-2, 3), range(-2, 3), range(2)))
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "`b c`", "0", "1", "3", "0.5"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({}) / 2".format, inner),
        st.builds("-({})".format, inner),
    ),
    max_leaves=4,
)
SIGNS = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
FORMULAS = st.recursive(
    st.one_of(
        st.builds("a + {} {} {}".format, EXPRESSIONS, SIGNS, EXPRESSIONS),
        st.builds("{} {} a {} {}".format, EXPRESSIONS, SIGNS, SIGNS, EXPRESSIONS),
        st.sampled_from(["job == 'NA'", """"it's `x`" != job"""]),
    ),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner), st.builds("not ({})".format, inner)
    ),
    max_leaves=4,
)
WORDS = [*"a`'\"()[].,%<:1\\#\n\0éf", "job", "**", "//", "==", "not", "and", "if", "else", "in", "lambda"]
WORDS += ["1e999", "0x1", "1j", "None", "__import__"]


@settings(max_examples=150)
@given(FORMULAS)
def test_a_constraint_means_what_it_means_in_python(text):
    code = compile(text.replace("`b c`", "b"), "constraint", "eval")
    expected = [bool(eval(code, {"a": a, "b": b, "job": FEATURES[2].categories[job]})) for a, b, job in ROWS]
    assert parse_constraint(text, FEATURES).holds(torch.tensor(ROWS, dtype=torch.float64)).tolist() == expected


@settings(max_examples=400)
@given(st.one_of(st.text(), st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join)))
def test_any_text_is_a_constraint_or_a_plain_error(text):
    with contextlib.suppress(ValueError):
        assert parse_constraint(text, FEATURES).holds(torch.zeros(2, 3)).shape == (2,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('pathlib').Path('ran').touch() == a", "not arithmetic"),
        ("a.real > 0", "not arithmetic"),
        ("a ** 9 > 0", "not arithmetic"),
        ("a", "no comparison"),
        ("a = 1", "cannot be parsed"),
        ("jobs == 'NA'", "no feature jobs. Did you mean job?"),
        ("job == 'cook'", "job has no category 'cook'"),
        ("job < 1", "job is a category"),
        ("1 < 2", "names no feature"),
        ("-" * 500 + "a > 0", "over 100 operations"),
        ("(" * 900 + "a > 0" + ")" * 900, "cannot be parsed"),
        ("a > 0 and " * 300 + "a > 0", "longer than 2,000"),
    ],
    ids=lambda text: text[:25],
)
def test_what_is_no_constraint_is_refused_and_never_run(text, message):
    with pytest.raises(ValueError, match=message):
        parse_constraint(text, FEATURES)
    assert not Path("ran").exists()


def test_a_constraint_says_nothing_of_a_row_with_a_gap_in_it():
    rows = torch.tensor([[torch.nan, 0, 0], [0, torch.nan, 0]])
    assert parse_constraint("a > 1", FEATURES).holds(rows).tolist() == [True, False]
