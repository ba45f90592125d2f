"""A column that a pipeline drops is not asked for, and not stored."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from harness.store.records.evaluations import find_evaluations, load_examples
from tests.domains.table.support import FEATURES, NUMBERS, SCHEMA, by_brute_force, evaluate, loans, statuses
from tests.support import matrix


@pytest.mark.parametrize("given", matrix(["as a feature", "ignored", "absent"], quick=["as a feature"]))
@pytest.mark.parametrize("dropping", [[], [("drop", ["email"])]], ids=["remainder", "by name"])
def test_it_is_attacked_as_without_that_column(dropping, given, memory):
    rows, labels = loans(40)
    with_email = rows.copy()
    with_email.insert(1, "email", [f"client{row}@example.org" for row in range(len(rows))])
    # The encoder takes its column by position, which the dropped one shifts.
    steps = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), [5]), *dropping)
    model = make_pipeline(steps, LogisticRegression()).fit(with_email, labels)
    data, schema = {
        "as a feature": (with_email, SCHEMA | {"features": FEATURES | {"email": {"type": "category"}}}),
        "ignored": (with_email, SCHEMA | {"ignore": ["email"]}),
        "absent": (rows, SCHEMA),
    }[given]
    result = evaluate(model, data, labels, "exact@0.2", schema, store=memory)
    assert statuses(result) == by_brute_force(model.predict, rows, np.asarray(labels), "linf", 0.2)
    examples = load_examples(memory, find_evaluations(memory)[0].run_id)
    assert examples and all(set(example.clean) == set(example.adversarial) == set(rows) for example in examples)
