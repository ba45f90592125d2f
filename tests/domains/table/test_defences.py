"""A user's defence on a table. The oracle is brute force on the model's answers for the defence's rows."""

import numpy as np
import pandas
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

from harness import HarnessError
from tests.domains.table.support import by_brute_force, encoded, evaluate, loans, predictions, statuses
from tests.support import matrix


def coarse(rows):
    """Leaves gaps as they are, and changes a category and its argument too."""
    rows["debt"] = rows.debt // 4 * 4
    return rows.assign(income=rows.income.clip(3, 7), job=rows.job.replace("farmer", "clerk"))


@pytest.mark.parametrize(("norm", "budget"), matrix([("l0", 1), ("linf", 0.1)], quick=[("linf", 0.1)]))
def test_strongest_finds_what_brute_force_does_and_proves_nothing(tree, norm, budget):
    rows, labels = loans(40, gaps=True)
    result = evaluate(tree, rows, labels, f"strongest:norm={norm}:queries=400@{budget}", defence=coarse)
    expected = by_brute_force(lambda frame: tree.predict(coarse(frame.copy())), rows, labels, norm, budget)
    assert statuses(result) == expected
    # In L∞, a proof about the trees alone would be false for some row.
    undefended = by_brute_force(tree.predict, rows, labels, norm, budget)
    assert undefended != expected
    assert norm == "l0" or ("held", "broken") in set(zip(undefended, expected, strict=True))
    assert not result.proved_accuracy


def test_exact_refuses_a_defended_model(tree):
    with pytest.raises(HarnessError, match=r"exact cannot encode .* behind a defence"):
        evaluate(tree, *loans(10), "exact:norm=l0@1", defence=coarse)


def test_no_gradient_bypasses_the_defence():
    """The defence swaps the columns, so the network's own gradient points along the wrong one."""
    rows = pandas.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "b"])
    network = torch.nn.Linear(2, 1).eval()
    network.load_state_dict({"weight": torch.tensor([[10.0, 0]]), "bias": torch.tensor([-5.0])})

    def swapped(frame):
        return frame.rename(columns={"a": "b", "b": "a"})

    labels = (rows.b > 0.5).astype(int)
    result = evaluate(network, rows, labels, "strongest:norm=linf:queries=200@0.2", schema=None, defence=swapped)
    is_near = (rows.b - 0.5).abs() < 0.2 * np.ptp(rows.b)
    assert statuses(result) == np.where(is_near, "broken", "held").tolist()
    with pytest.raises(HarnessError, match="gradients"):
        evaluate(network, rows, labels, "capgd@0.2", schema=None, defence=swapped)


def test_a_defence_that_depends_on_the_batch_gets_each_row_alone():
    """Only one row has the gap that shows it."""
    rows, labels = loans(100)
    rows["income"] = rows.income.mask(rows.index == 57)
    model = encoded(DecisionTreeClassifier(random_state=0)).fit(rows, rows.income.isna().astype(int))

    def filled(frame):
        return frame.assign(income=frame.income.fillna(frame.income.max()))

    result = evaluate(model, rows, labels, "search:queries=2@0", defence=filled)
    assert np.flatnonzero(predictions(result)).tolist() == [57]


@pytest.mark.parametrize(
    ("defence", "phrase"),
    [
        (lambda rows: rows.to_numpy(), "gave a ndarray. Give a DataFrame"),
        (lambda rows: rows.assign(job="other"), "job holds 'other', which is none of its categories"),
        (lambda rows: rows.assign(debt=np.inf), "NaN or infinite"),
        (lambda rows: rows.salary, "fails on a batch of rows"),
        ("noise", "defence.noise is for images"),
    ],
)
def test_a_faulty_defence_is_refused(tree, defence, phrase):
    with pytest.raises(HarnessError, match=phrase):
        evaluate(tree, *loans(10), "search:norm=l0@1", defence=defence)
