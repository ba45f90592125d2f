"""`strongest` on tables, against brute force and against the closed form for a linear model."""

import numpy as np
import pandas
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

import harness
from harness.core.errors import HarnessError
from tests.domains.table.support import (
    FEATURES,
    SCHEMA,
    by_brute_force,
    check_against_brute_force,
    encoded,
    evaluate,
    loans,
    statuses,
)
from tests.support import matrix

WEIGHTS = np.random.default_rng(0).normal(size=30)
ROWS = pandas.DataFrame(np.random.default_rng(1).uniform(0.3, 0.7, (30, 30))).add_prefix("f")
MARGINS = (ROWS.to_numpy() - 0.5) @ WEIGHTS
BOX = {"features": {name: {"type": "real", "min": 0, "max": 1} for name in ROWS}}


def breakable(norm, budget):
    """The rows of ROWS that the linear model can lose. No change within these budgets of L2 and L∞ meets a bound."""
    if norm != "l0":
        return np.abs(MARGINS) < budget * np.linalg.norm(WEIGHTS, {"linf": 1, "l2": 2}[norm])
    rises = np.sign(WEIGHTS) != np.sign(MARGINS)[:, None]
    gains = np.abs(WEIGHTS) * np.where(rises, 1 - ROWS, ROWS)
    return np.abs(MARGINS) < np.sort(gains)[:, -budget:].sum(1)


def on_the_linear_model(model, attack):
    result = evaluate(model, ROWS, (MARGINS > 0).astype(int), attack, BOX)
    return np.array(statuses(result)), result


def showing(scores):
    return lambda frame: scores((frame.to_numpy() - 0.5) @ WEIGHTS)


class Network(torch.nn.Module):
    def __init__(self, scores):
        super().__init__()
        self.scores = scores
        self.weights = torch.nn.Parameter(torch.tensor(WEIGHTS, dtype=torch.float32))

    def forward(self, rows):
        return self.scores((rows - 0.5) @ self.weights)[:, None]


@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.2), ("l2", 1.05), ("l0", 1), ("l0", 2)])
def test_on_labels_it_finds_what_brute_force_does_and_asks_only_about_valid_rows(tree, norm, budget):
    check_against_brute_force(tree, tree.predict, 20, "strongest", norm, budget)


@pytest.mark.parametrize(("norm", "budget"), matrix([("linf", 0.025), ("l2", 0.1)], quick=[("linf", 0.025)]))
def test_labels_come_within_ten_points_of_scores(norm, budget):
    truth = breakable(norm, budget)
    on_scores, on_labels = (
        on_the_linear_model(showing(lambda margins: margins), f"strongest:norm={norm}:access={access}@{budget}")[0]
        for access in ("scores", "labels")
    )
    assert 0.3 < truth.mean() < 0.8 and not (on_labels == "broken")[~truth].any()
    assert (on_scores == "broken").mean() >= truth.mean() - 0.05
    assert (on_labels == "broken").mean() >= (on_scores == "broken").mean() - 0.1


def test_on_labels_a_vote_of_stumps_falls_to_its_cheapest_steps_in_l2():
    """Each of 30 numbers has a vote once it has risen by its own height, and eight votes win."""
    heights = np.random.default_rng(0).uniform(0.005, 0.2, 30)
    rows = pandas.DataFrame([[0.4] * 30] * 6 + [[0.9] * 30], columns=ROWS.columns)

    def model(frame):
        return ((frame.to_numpy() > 0.4 + heights).sum(1) >= 8).astype(int)

    budget = 1.15 * np.linalg.norm(np.sort(heights)[:8])
    found = statuses(evaluate(model, rows, model(rows), f"strongest:norm=l2@{budget:.4f}", BOX))
    assert found == ["broken"] * 6 + ["held"]


def test_labels_find_values_within_the_budget_that_do_not_work_beyond_it():
    """Ten numbers must each lie in a narrow band. The count that outweighs them is frozen by the budget."""
    numbers = [f"f{index}" for index in range(10)]
    rows = pandas.DataFrame(0.5, range(20), numbers).assign(count=[0, 9] * 10)
    features = {name: BOX["features"][name] for name in numbers} | {"count": {"type": "integer", "min": 0, "max": 9}}

    def model(frame):
        in_band = ((frame[numbers] - 0.5) * ([1, -1] * 5) - 0.025).abs() < 0.008
        return (in_band.sum(axis=1) + frame["count"] > 8.5).to_numpy(int)

    found = statuses(evaluate(model, rows, model(rows), "strongest:norm=linf@0.05", {"features": features}))
    assert found == ["broken", "held"] * 10


@pytest.mark.parametrize(
    "model",
    [
        showing(lambda margins: np.where(margins > 0, 0.95, 0.05)),
        showing(lambda margins: np.floor(margins) + 0.5),
        Network(lambda margins: margins.sign() / 2),
        Network(lambda margins: margins.detach() - 1e3 * (margins - margins.detach())),
    ],
    ids=["two values", "rounded", "no gradient", "false gradient"],
)
def test_scores_that_mislead_do_not_make_a_model_look_safer(model):
    found, _ = on_the_linear_model(model, "strongest:norm=linf:queries=2000@0.025")
    assert set(found) <= {"broken", "held"}
    assert (found == "broken").mean() >= breakable("linf", 0.025).mean() - 0.1


@pytest.mark.parametrize("access", ["gradients", "scores"])
def test_the_scale_of_the_scores_changes_nothing(access):
    def outcomes(scale):
        attack = f"strongest:norm=l2:access={access}:queries=400@0.1"
        result = on_the_linear_model(Network(lambda margins: scale * margins), attack)[1]
        return result.outcomes[["status", "queries"]].to_numpy().tolist()

    assert outcomes(2.0**-30) == outcomes(1) == outcomes(2.0**15)


def test_a_random_model_is_broken_where_its_usual_answer_can_be():
    model = Network(lambda margins: margins + 0.1 * torch.randn_like(margins))
    found, _ = on_the_linear_model(model, "strongest:norm=linf:access=scores:queries=1500@0.025")
    assert (found[breakable("linf", 0.02)] != "held").all() and (found[~breakable("linf", 0.03)] == "held").all()
    assert (found == "failed").sum() <= 1


def test_by_default_one_feature_of_any_kind_may_change():
    found, result = on_the_linear_model(showing(lambda margins: (margins > 0).astype(int)), "strongest")
    assert result.attack == "strongest@1" and ((found == "broken") == breakable("l0", 1)).all()


def proofs(model, rows, attack, store, schema=SCHEMA):
    labels = model.predict(rows)
    result = evaluate(model, rows, labels, attack, schema, name="loans", store=store)
    return statuses(result), harness.compare(store=store).proofs


@pytest.mark.parametrize(("norm", "budget"), matrix([("linf", 0.2), ("l0", 1)], quick=[("l0", 1)]))
def test_what_the_solver_proves_counts_as_proved(tree, norm, budget, memory):
    rows, _ = loans(30, gaps=True)
    # One query leaves all the work to the solver.
    found, table = proofs(tree, rows, f"strongest:norm={norm}:queries=1@{budget}", memory)
    assert found == by_brute_force(tree.predict, rows, tree.predict(rows), norm, budget)
    assert table[["proved_safe", "broken", "unknown"]].iloc[0].tolist() == [
        found.count("held"),
        found.count("broken"),
        0,
    ]


@pytest.mark.parametrize("settings", ["access=scores", "seconds=1e-9"])
def test_what_the_solver_does_not_settle_is_searched_and_not_called_proved(tree, settings, memory):
    rows, _ = loans(20, gaps=True)
    found, table = proofs(tree, rows, f"strongest:norm=linf:queries=400:{settings}@0.2", memory)
    assert found == by_brute_force(tree.predict, rows, tree.predict(rows), "linf", 0.2) and "held" in found
    assert table.empty or table["proved_safe"].tolist() == [0]


def test_a_model_that_the_solver_refuses_is_searched():
    model = encoded(KNeighborsClassifier()).fit(*loans(200, seed=1))
    rows, labels = loans(20)
    assert statuses(evaluate(model, rows, labels, "strongest")) == by_brute_force(model.predict, rows, labels, "l0", 1)


@pytest.mark.parametrize(("budget", "frozen"), [(0.1, "age, job"), (0.2, "job"), (1, None)])
def test_a_figure_names_the_features_that_its_budget_freezes(tree, budget, frozen):
    notes = evaluate(tree, *loans(10), f"search:queries=30@{budget}").notes
    named = [note.partition(", so")[0] for note in notes if "cannot move" in note]
    assert named == ([f"This budget cannot move {frozen}"] if frozen else [])


@pytest.mark.parametrize("attack", matrix(["strongest:norm=linf", "exact", "search"], quick=["strongest:norm=linf"]))
def test_a_budget_that_lets_nothing_move_tests_nothing(tree, attack):
    with pytest.raises(HarnessError, match="lets no feature move"):
        evaluate(tree, *loans(10), f"{attack}@0.05", {"features": FEATURES})
