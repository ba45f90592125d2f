"""PGD, and the transfer attack that builds on it."""

import math
from dataclasses import replace

import numpy as np
import pytest

from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.pgd import PGD
from harness.attacks.gradient.transfer import Transfer
from harness.attacks.wrappers.foolbox import Foolbox
from harness.domains.image.data.named import open_dataset
from harness.models.classifier import Classifier
from harness.stats.summary import summarise
from tests import published
from tests.attacks.helpers import rate
from tests.support import attacked, broken, mistaken, proposal_of, targets_of, tensors


@pytest.mark.parametrize(("norm", "peer", "budget"), [("linf", "LinfPGD", 0.08), ("l2", "L2PGD", 1.2)])
def test_pgd_is_no_weaker_than_foolboxs(model, digits, norm, peer, budget):
    theirs = rate(model, Foolbox(name=peer, options={"steps": 20, "rel_stepsize": 0.125}), digits.test, budget, 200)
    assert 0.1 < theirs - 0.01 <= rate(model, PGD(norm=norm), digits.test, budget, 200) < 0.95


def test_skipping_survived_budgets_saves_work_and_little_else(model, digits):
    budgets = [0.03, 0.06, 0.1, 0.2]
    cost = []
    success = []
    for skip in (False, True):
        outcomes = attacked(model, PGD(skip_survived=skip).for_budgets(budgets), digits.test, budgets, samples=100)
        cost.append(sum(trials["queries"].sum() for trials in outcomes.trials.values()))
        success.append([broken(outcomes, budget).mean() for budget in budgets])
    assert cost[1] < 0.7 * cost[0] and success[1] == pytest.approx(success[0], abs=0.01)
    alone = attacked(model, PGD(skip_survived=True).for_budgets(budgets), digits.test, [0.06], samples=100)
    np.testing.assert_array_equal(alone.trials[0.06]["queries"], outcomes.trials[0.06]["queries"])


def test_transfer_never_asks_its_target_and_equals_pgd_on_its_own_source(model, digits):
    inputs, labels = tensors(digits.test, np.arange(0, 1000, 10))
    batch = replace(targets_of(inputs, labels, inputs), source=model)
    crafted = proposal_of(Transfer(source="itself"), Classifier(pytest.fail), batch, 0.1)
    direct = proposal_of(PGD(), model, batch, 0.1)
    assert (mistaken(model, crafted.change, labels) != mistaken(model, direct.change, labels)).sum() <= 1


@pytest.fixture(scope="module")
def models_folder(real_data):
    if not (real_data / "models").is_dir():
        pytest.skip("no published models under HARNESS_DATA_DIR")
    return real_data


@pytest.mark.integration
@pytest.mark.parametrize(
    ("load", "budget", "clean", "robust"),
    [(published.trades, 0.3, 0.9948, 0.9607), (published.convex, 0.1, 0.982, 0.959)],
)
def test_published_models_give_their_published_figures(models_folder, load, budget, clean, robust):
    model, split = published.as_classifier(load(models_folder)), open_dataset("mnist", models_folder).test
    assert attacked(model, FGSM(), split, [], samples="all").correct.mean() == pytest.approx(clean, abs=5e-4)
    measured = summarise(attacked(model, PGD(steps=40), split, [budget], samples=200), budget, 200, 1).robust_accuracy
    assert measured == pytest.approx(robust, abs=2.5 * math.sqrt(robust * (1 - robust) / 200))
