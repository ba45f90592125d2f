"""Proofs for networks on tables, against brute force. PROOF_SEEDS=2000 makes a long run of the drawn problems."""

import itertools
import os
from collections import Counter

import numpy as np
import pandas
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from torch import nn

import harness
from harness.core.errors import HarnessError
from harness.core.outcomes import Cause
from harness.domains.table.attacks import solving, strongest
from harness.domains.table.attacks.exact import Exact
from harness.domains.table.attacks.stages import Stages
from harness.domains.table.exact.network_program import NetworkProgram
from harness.domains.table.exact.network_solver import NetworkSolver
from harness.domains.table.exact.program import Unsettled
from harness.store.memory import MemoryStore
from harness.store.records.evaluations import find_evaluations, load_outcomes
from tests.domains.table.drawn import draw
from tests.domains.table.exact.test_one_label import GRID, ROWS, Y
from tests.domains.table.exact.test_proofs import REFUSALS
from tests.domains.table.support import FEATURES, JOBS, SCHEMA, by_brute_force, encoded, evaluate, loans, statuses
from tests.support import matrix

pytestmark = pytest.mark.filterwarnings("ignore")

LISTED = SCHEMA | {"features": FEATURES | {"job": {"type": "category", "values": JOBS}}}


def perceptron(*sizes, kind=MLPClassifier, **options):
    return kind(sizes or (5, 4), solver="lbfgs", alpha=0.1, max_iter=30, random_state=0, **options)


@pytest.fixture
def no_attack(monkeypatch):
    """An attack would break a row before the solver could prove it wrongly."""
    monkeypatch.setattr(Stages, "run", lambda *_: None)
    monkeypatch.setattr(solving, "_descend", lambda *_: None)


def without_branching(monkeypatch):
    monkeypatch.setattr(NetworkSolver, "_proves_by_branching", lambda *_: False)


def settled(model, rows, labels, attack, schema=SCHEMA, **settings):
    """Return each row's status, where one that held without a proof is open."""
    store = MemoryStore()
    result = evaluate(model, rows, labels, attack, schema, name="network", store=store, **settings)
    outcomes = load_outcomes(store, find_evaluations(store))
    (trials,) = outcomes.trials.values()
    found = result.outcomes.assign(settled=trials[0]["settled"]).sort_values("sample")
    is_open = ((found.status == "held") & ~found.settled) | (found.cause == "unchanged")
    return found.assign(status=found.status.mask(is_open, "open"))


def require_brute_force(model, decide, rows, norm, budget, schema=SCHEMA, given=None, **settings):
    """`given` are the data's labels, where `decide` joins some classes."""
    labels = decide(rows)
    found = settled(model, rows, labels if given is None else given, f"exact:norm={norm}@{budget}", schema, **settings)
    expected = np.array(by_brute_force(decide, rows, labels, norm, budget))[found["sample"]].tolist()
    assert found.status.tolist() == expected and set(expected) == {"held", "broken"}


@pytest.mark.parametrize(
    ("classes", "norm", "budget", "branches"),
    matrix(
        [(2, "l0", 1, True), (2, "l0", 1, False), (3, "linf", 0.2, True), (3, "linf", 0.2, False)],
        quick=[(2, "l0", 1, True)],
    ),
)
def test_the_solver_alone_equals_brute_force(no_attack, monkeypatch, classes, norm, budget, branches):
    if not branches:
        without_branching(monkeypatch)
    model = encoded(perceptron()).fit(*loans(300, seed=1, classes=classes, gaps=True))
    require_brute_force(model, model.predict, loans(20, gaps=True)[0], norm, budget)


def numbers(rows):
    return torch.tensor(rows.assign(job=rows.job.map(JOBS.index)).to_numpy(np.float32))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.first, self.inner, self.last = (
            nn.BatchNorm1d(5),
            nn.Linear(5, 6),
            nn.Linear(6, 6),
            nn.Linear(6, 1),
        )

    def forward(self, rows):
        hidden = self.first(self.norm(rows)).relu()
        return self.last(hidden + self.inner(hidden).relu()).sigmoid()


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model, (rows, labels) = Residual(), loans(200, seed=1)
    optimiser, inputs = torch.optim.SGD(model.parameters(), 0.5), numbers(rows)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy(model(inputs)[:, 0], torch.tensor(labels).float()).backward()
        optimiser.step()
    return model.eval().requires_grad_(False)


def saved(network, kind):
    example = (numbers(loans(4)[0]),)
    if kind == "net.pt":
        torch.jit.trace(network, example).save(kind)
    elif kind == "net.pt2":
        torch.export.save(torch.export.export(network, example, dynamic_shapes=[{0: torch.export.Dim.AUTO}]), kind)
    elif kind == "net.onnx":
        torch.onnx.export(network, example, kind, dynamo=False)
    return network if kind == "module" else kind


@pytest.mark.parametrize("kind", matrix(["module", "net.pt", "net.pt2", "net.onnx"], quick=["module"]))
def test_a_network_of_any_format_equals_brute_force(no_attack, network, kind):
    require_brute_force(saved(network, kind), answers_of(network), loans(20)[0], "linf", 0.2, LISTED, trust=True)


def test_a_network_gets_the_number_of_a_category_and_not_its_position(no_attack):
    """Only the category 30 is flagged, and no position comes near that."""
    model = nn.Sequential(nn.Linear(2, 1), nn.ReLU(), nn.Linear(1, 1))
    weights = torch.tensor([[1.0, 1.0]]), torch.tensor([-25.0]), torch.ones(1, 1), torch.tensor([-6.5])
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    rows = pandas.DataFrame({"size": [10, 20, 30, 20, 30], "a": [0, 2, 3, 1, 0]})
    schema = {"features": {"size": {"type": "category"}, "a": {"type": "integer", "mutable": False}}}
    found = settled(model, rows, [0, 0, 1, 0, 0], "exact:norm=l0@1", schema, model_settings={"returns": "logits"})
    assert found.status.tolist() == ["held", "broken", "broken", "held", "held"]


def at_threshold(flagged, threshold):
    def decide(model, rows):
        probabilities = model.predict_proba(rows)
        is_flagged = probabilities[:, flagged].sum(1) > threshold
        probabilities[:, flagged] = -1
        return np.where(is_flagged, flagged[0], probabilities.argmax(1))

    return decide


def predicted(model, rows):
    return model.predict(rows)


# The classes, what surrounds the pipeline, the model's decision and the harness's settings.
DECISIONS = {
    "threshold": (2, None, at_threshold([0], 0.2), {"evade": 0, "model_settings": {"threshold": 0.2}}),
    "own threshold": (2, lambda model: FixedThresholdClassifier(model, threshold=0.9), predicted, {}),
    "calibrated": (2, lambda model: CalibratedClassifierCV(model, cv=2, ensemble=False), predicted, {}),
    "one of three": (3, None, at_threshold([2], 0.2), {"evade": 2, "model_settings": {"threshold": 0.2}}),
    "list": (3, None, lambda model, rows: model.predict(rows).clip(max=1), {"evade": [1, 2]}),
}


@pytest.mark.integration
@pytest.mark.parametrize("name", DECISIONS)
def test_each_decision_equals_brute_force(no_attack, name):
    classes, around, decide, settings = DECISIONS[name]
    model = (around or (lambda model: model))(encoded(perceptron())).fit(*loans(300, seed=1, classes=classes))
    rows = loans(20)[0]
    given = model.predict(rows) if name == "list" else None
    require_brute_force(model, lambda rows: decide(model, rows), rows, "linf", 0.2, given=given, **settings)


@pytest.mark.integration
def test_classes_that_training_lacked_are_ruled_out(no_attack):
    rows, labels = loans(300, seed=1, classes=3)
    model = encoded(perceptron()).fit(rows, np.array([4, 0, 2])[labels])
    require_brute_force(model, model.predict, loans(20)[0], "linf", 0.2)


def answers_near(model):
    """Return the model's answers on the grid, and which of those lie within one step of each row."""
    return model.predict(GRID), (np.abs(ROWS[:20].to_numpy()[:, None] - GRID.to_numpy()) <= 1).all(2)


GRID_SCHEMA = {"features": {name: {"type": "integer", "min": 0, "max": 8} for name in GRID}}


@pytest.mark.integration
@pytest.mark.parametrize(("parts", "evade"), [(False, None), (False, 1), (False, [1, 2]), (True, 1)])
def test_the_labels_of_a_multi_label_perceptron_equal_brute_force(no_attack, parts, evade):
    model = (OneVsRestClassifier(perceptron(5)) if parts else perceptron(6)).fit(ROWS, Y.astype(int))
    (answers, is_near), labels = answers_near(model), model.predict(ROWS[:20])
    is_safe = (answers == labels[:, None]).all(2) if evade is None else answers[:, np.atleast_1d(evade)].any(1)
    found = settled(
        model, ROWS[:20], labels, "exact@0.13", GRID_SCHEMA, evade=evade, model_settings={"multi_label": True}
    )
    expected = np.where((is_safe | ~is_near).all(1), "held", "broken")[found["sample"]].tolist()
    assert found.status.tolist() == expected and set(expected) == {"held", "broken"}


@pytest.mark.integration
def test_a_target_is_out_of_reach_where_brute_force_says_so(no_attack):
    model = perceptron(6).fit(ROWS, np.digitize(ROWS.a + ROWS.b, [7, 10]))
    (answers, is_near), labels = answers_near(model), model.predict(ROWS[:20])
    found = settled(model, ROWS[:20], labels, "exact:targeted=true@0.13", GRID_SCHEMA).status.to_numpy()
    others = np.array([len(set(answers[near])) - 1 for near in is_near])
    assert set(found[others == 0]) == {"held"} and set(found[others == 2]) == {"broken"}
    assert set(found[others == 1]) == {"held", "broken"}


def test_a_constraint_that_is_not_linear_is_relaxed_and_no_invalid_row_counts(no_attack):
    rows = pandas.DataFrame(itertools.product(range(9), repeat=2), columns=["a", "b"])
    model = perceptron(3).fit(rows, rows.a + rows.b > 8)
    valid = rows[rows.a * rows.b <= 14].reset_index(drop=True)
    schema = {"features": dict.fromkeys("ab", GRID_SCHEMA["features"]["a"]), "constraints": ["a * b <= 14"]}
    found = settled(model, valid, model.predict(valid), "exact@0.13", schema).status.to_numpy()

    def can_break(others):
        is_near = (np.abs(valid.to_numpy()[:, None] - others.to_numpy()) <= 1).all(2)
        return (is_near & (model.predict(valid)[:, None] != model.predict(others))).any(1)

    assert ((found == "held") == ~can_break(rows)).all() and can_break(valid)[found == "broken"].all()
    assert set(found) >= {"held", "broken", "open"}


def answers_of(network):
    return lambda rows: (network(numbers(rows))[:, 0] > 0.5).long().numpy()


@pytest.mark.integration
def test_a_row_that_is_not_settled_has_held_and_is_not_proved(network, memory):
    rows, labels = loans(12)
    result = evaluate(network, rows, labels, "exact:seconds=1e-9@0.2", LISTED, name="network", store=memory)
    assert statuses(result) == by_brute_force(answers_of(network), rows, labels, "linf", 0.2)
    assert result.proved_accuracy == 0 < result.robust_accuracy and not result.attack_failed_rate
    assert harness.compare(store=memory).proofs["proved_safe"].tolist() == [0]


def test_the_default_attack_proves_small_networks_and_breaks_what_it_would_without(network, monkeypatch):
    rows, labels = loans(12)
    result = evaluate(network, rows, labels, "strongest:norm=linf:queries=100:seconds=1000@0.2", LISTED)
    assert result.proved_accuracy == result.robust_accuracy > 0
    monkeypatch.setattr(strongest, "MOST_RELUS", 11)
    searched = evaluate(network, rows, labels, "strongest:norm=linf:queries=100@0.2", LISTED)
    assert searched.proved_accuracy == 0 and statuses(searched) == statuses(result)


@pytest.mark.integration
def test_a_perceptron_is_attacked_with_the_gradients_of_its_layers():
    """One query and no time leave the work to those."""
    rows = pandas.DataFrame(np.random.default_rng(0).random((200, 20)))
    model = perceptron(4).fit(rows, rows.sum(axis=1) > 10)
    labels = model.predict(rows[:20])
    exact, descent = (
        statuses(evaluate(model, rows[:20], labels, f"strongest:norm=linf:queries=1:seconds={seconds}@0.05", None))
        for seconds in (1000, 1e-9)
    )
    assert set(exact) == {"held", "broken"} and descent == exact


@pytest.mark.integration
def test_a_proof_can_pay_where_a_trial_finds_one(network, tree, monkeypatch):
    verdicts, find = [], Exact.find

    def asking(attack, model, batch, region):
        trials = (attack, Exact(seconds=1e-9))
        verdicts.extend(each.can_pay(model, batch.split, batch.inputs, batch.goal, 0.1) for each in trials)
        return find(attack, model, batch, region)

    monkeypatch.setattr(Exact, "find", asking)
    for model in (network, tree):
        evaluate(model, *loans(10), "exact:seconds=1000@0.1", LISTED)
    assert verdicts == [True, False, False, False]


class Cautious(MLPClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (encoded(perceptron(2, activation="tanh")), "the activation tanh"),
        (encoded(perceptron(2, kind=Cautious)), "a Cautious"),
        (nn.Sequential(nn.Linear(5, 3), nn.GELU(), nn.Linear(3, 2)), "gelu"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(model, message):
    rows, labels = loans(30)
    with pytest.raises(HarnessError, match=message):
        evaluate(model if isinstance(model, nn.Module) else model.fit(rows, labels), rows, labels, "exact@0.2", LISTED)


PERCEPTRONS = [lambda sizes=sizes: perceptron(*sizes) for sizes in ((3,), (6,), (4, 4), (3, 3, 3))]


def statuses_of(seed, monkeypatch):
    problem = draw(seed, PERCEPTRONS)
    labels = problem.predict(problem.rows)

    def run(attack):
        attack = f"{attack}:norm={problem.norm}@{problem.budget}"
        return settled(problem.model, problem.rows, labels, attack, problem.schema, **problem.settings)

    with monkeypatch.context() as patch:
        if seed % 3 == 0:
            without_branching(patch)
        try:
            exact = run("exact:seconds=1")
        except HarnessError as error:
            assert any(cause in str(error) for cause in (*REFUSALS, "NaN")), f"seed {seed}: {error}"
            return ["refused"] * len(labels)
    least = np.fmin(problem.least_sizes()[exact["sample"]], run("search:queries=200").distance.to_numpy())
    assert np.isinf(least[exact.status == "held"]).all(), f"seed {seed}"
    if problem.norm == "cost":
        assert (exact.distance * 0.9989 <= least)[exact.settled & (exact.status == "broken")].all(), f"seed {seed}"
    return exact.status.tolist()


@pytest.mark.integration
def test_neither_brute_force_nor_search_breaks_a_proved_row_of_a_drawn_perceptron(no_attack, monkeypatch):
    seeds = range(int(os.environ.get("PROOF_SEEDS", 5)))
    seen = Counter(status for seed in seeds for status in statuses_of(seed, monkeypatch))
    print(seen)
    assert min(seen["held"], seen["broken"]) > 0.1 * seen.total() > seen["open"]


@pytest.mark.parametrize("seed", matrix(range(4), quick=[0]))
def test_no_attack_and_no_sample_breaks_a_proved_row_of_real_numbers(no_attack, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 2))
    rows = 4 * torch.rand(30, 4) - 2
    rows = rows[rows[:, 0] + rows[:, 1] < 1][:16]
    model[-1].bias.data -= model(rows).detach().mean(0)
    frame, labels = pandas.DataFrame(rows.double().numpy(), columns=list("abcd")), model(rows).argmax(1)
    features = {name: {"type": "real", "min": -2, "max": 2} for name in frame}
    schema = {"features": features, "constraints": ["a + b <= 1"]}
    exact, *attacks = (
        settled(model, frame, labels.numpy(), f"{attack}@0.1", schema).status.to_numpy()
        for attack in ("exact", "capgd", "search:queries=300")
    )
    near = (rows[:, None] + (1.2 * torch.rand(len(rows), 5000, 4) - 0.6).clamp(-0.4, 0.4)).clamp(-2, 2)
    sampled = ((model(near).argmax(2) != labels[:, None]) & (near[..., :2].sum(2) < 1)).any(1).numpy()
    assert set(exact) == {"held", "broken"}
    assert not (sampled | (np.array(attacks) == "broken").any(0))[exact == "held"].any()


class Plateau(nn.Module):
    """Class 1 leads by 2, but by `lead` within 0.001 of one point."""

    def __init__(self, lead):
        super().__init__()
        self.lead = lead

    def forward(self, rows):
        height = (2 - 1000 * (rows - torch.tensor([0.53, 0.46, 0.52, 0.48])).abs().sum(1, keepdim=True)).clamp(0, 1)
        return (1 - height) * torch.tensor([0, 2.0]) + height * torch.tensor([0, self.lead])


def on_a_plateau(lead):
    rows = pandas.DataFrame([[0.5] * 4], columns=list("abcd"))
    schema = {"features": {name: {"type": "real", "min": 0, "max": 1} for name in rows}}
    return settled(Plateau(lead), rows, [1], "exact:norm=linf@0.05", schema, min_accuracy=0).status.item()


@pytest.mark.parametrize("lead", matrix([0, -1e-4, -1e-3, 1e-4], quick=[0]))
def test_a_success_within_the_allowance_for_rounding_is_found(no_attack, lead):
    assert on_a_plateau(lead) == ("broken" if lead <= 0 else "held")


@pytest.mark.integration
def test_an_example_from_branching_on_relus_is_put_to_the_model(no_attack, monkeypatch):
    def gives_up(_):
        raise Unsettled(Cause.TIME_LIMIT)

    monkeypatch.setattr(NetworkProgram, "proves_by_splitting", lambda *_: False)
    monkeypatch.setattr(NetworkProgram, "contests", gives_up)
    assert on_a_plateau(-1.0) == "broken"
