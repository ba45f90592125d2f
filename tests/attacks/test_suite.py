"""The attacks beyond the paper's three: against closed forms, peers and published models."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyautoattack
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyautoattack.autopgd_base import APGDAttack
from pyautoattack.square import SquareAttack

from harness.attacks.base import distances
from harness.attacks.boundary import Boundary
from harness.attacks.fgsm import FGSM
from harness.attacks.fmn import FMN
from harness.attacks.foolbox import Foolbox
from harness.attacks.hop_skip_jump import HopSkipJump
from harness.attacks.minimum_norm import DDN, CarliniWagner, DeepFool
from harness.attacks.pgd import PGD
from harness.attacks.spsa import SPSA
from harness.attacks.transfer import Transfer
from harness.core.dataset import Split
from harness.core.outcomes import Status
from harness.domains.image.attacks.autoattack import (
    ApgdCrossEntropy,
    ApgdEachClass,
    ApgdRatio,
    AutoAttack,
    FabEachClass,
    Square,
)
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.data.named import open_dataset
from harness.models.classifier import Classifier
from harness.protocol.run import budgets_to_run
from harness.stats.summary import summarise
from tests import published
from tests.support import attacked, broken, targets_of, tensors

DUAL = {"linf": 1, "l2": 2, "l1": math.inf}


def name(attack):
    return "-".join([attack.label, *map(str, attack.model_dump(exclude_defaults=True).values())])


def rate(model, attack, split, budget, samples=20, **options):
    outcomes = attacked(model, attack, split, budgets_to_run(attack, [budget]), samples=samples, **options)
    return broken(outcomes, budget).mean()


@pytest.mark.parametrize(
    ("attack", "slack"),
    [
        (PGD(), 1.001),
        (PGD(loss="margin"), 1.001),
        (PGD(norm="l2", steps=50), 1.02),
        (ApgdCrossEntropy(steps=20), 1.001),
        (SPSA(), 1.15),
        # The reference's squares never cover the last row and column, a quarter of these images.
        (Square(queries=1500), 2.0),
    ],
    ids=lambda value: "" if isinstance(value, float) else name(value),
)
def test_a_fixed_budget_attack_breaks_what_a_linear_model_allows(linear, attack, slack):
    model, targets, exact = linear(DUAL[attack.traits.norm])
    budget = exact.median().item()
    torch.manual_seed(0)
    (proposal,) = attack.propose(attack.view(model), targets, [budget])
    fooled = model.fooled(proposal.inputs, targets.labels)
    assert distances(proposal.inputs, targets.inputs, attack.traits.norm).max() <= budget * 1.0001
    assert fooled[exact * slack < budget].all() and not fooled[exact > budget * 1.001].any()


@pytest.mark.parametrize(
    ("attack", "slack"),
    [
        (DeepFool(), 1.03),
        (DeepFool(norm="linf"), 1.05),
        (CarliniWagner(), 1.05),
        (DDN(), 1.05),
        (FMN(norm="linf"), 1.05),
        (FMN(norm="l2"), 1.02),
        (FMN(norm="l1"), 1.1),
        (HopSkipJump(), 1.05),
        (HopSkipJump(norm="linf"), 1.2),
    ],
    ids=lambda value: "" if isinstance(value, float) else name(value),
)
def test_a_minimising_attack_approaches_the_closed_form(linear, attack, slack):
    model, targets, exact = linear(DUAL[attack.traits.norm])
    (proposal,) = attack.propose(attack.view(model), targets, [0.0])
    ratio = distances(proposal.inputs, targets.inputs, attack.traits.norm) / exact
    assert model.fooled(proposal.inputs, targets.labels).all()
    assert ratio.min() > 0.999 and ratio.median() < slack


@pytest.mark.parametrize(
    ("norm", "peer"), [("linf", "LInfFMNAttack"), ("l2", "L2FMNAttack"), ("l1", "L1FMNAttack"), ("l0", "L0FMNAttack")]
)
def test_fmn_always_succeeds_and_is_no_weaker_than_foolboxs(model, digits, norm, peer):
    runs = (attacked(model, attack, digits.test, [0.0]) for attack in (FMN(norm=norm), Foolbox(name=peer)))
    ours, theirs = (each.trials[0.0]["distance"][0, each.correct] for each in runs)
    assert np.isfinite(ours).all() and ours.mean() <= 1.02 * theirs.mean()


@pytest.mark.parametrize(("norm", "peer", "budget"), [("linf", "LinfPGD", 0.08), ("l2", "L2PGD", 1.2)])
def test_pgd_is_no_weaker_than_foolboxs(model, digits, norm, peer, budget):
    theirs = rate(model, Foolbox(name=peer, options={"steps": 20, "rel_stepsize": 0.125}), digits.test, budget, 200)
    assert 0.1 < theirs - 0.01 <= rate(model, PGD(norm=norm), digits.test, budget, 200) < 0.95


def test_hop_skip_jump_is_no_weaker_than_foolboxs_on_as_many_queries(model, digits):
    theirs = attacked(model, Foolbox(name="HopSkipJumpAttack", options={"steps": 5}), digits.test, [0.0])
    ours = attacked(model, HopSkipJump(queries=int(theirs.trials[0.0]["queries"].max())), digits.test, [0.0])
    own, peers = (np.median(each.trials[0.0]["distance"][0, each.correct]) for each in (ours, theirs))
    assert own <= peers


def test_skipping_survived_budgets_saves_work_and_little_else(model, digits):
    budgets, cost, success = [0.03, 0.06, 0.1, 0.2], [], []
    for skip in (False, True):
        outcomes = attacked(model, PGD(skip_survived=skip).for_budgets(budgets), digits.test, budgets, samples=100)
        cost.append(sum(trials["queries"].sum() for trials in outcomes.trials.values()))
        success.append([broken(outcomes, budget).mean() for budget in budgets])
    assert cost[1] < 0.7 * cost[0] and success[1] == pytest.approx(success[0], abs=0.01)
    alone = attacked(model, PGD(skip_survived=True).for_budgets(budgets), digits.test, [0.06], samples=100)
    np.testing.assert_array_equal(alone.trials[0.06]["queries"], outcomes.trials[0.06]["queries"])


@pytest.mark.parametrize(
    ("attack", "budget"),
    [
        (PGD(steps=10), 0.1),
        (ApgdRatio(steps=10), 0.1),
        (ApgdEachClass(steps=5), 0.1),
        (FabEachClass(steps=5), 0.1),
        (AutoAttack(variant="rand"), 0.1),
        (Square(queries=150), 0.2),
        (Square(queries=150, norm="l2"), 3),
        (SPSA(queries=200, directions=8), 0.2),
        (HopSkipJump(queries=300), 3.5),
        (CarliniWagner(steps=20, searches=3, lr=0.3), 2.5),
        (FMN(steps=30), 0.1),
    ],
    ids=lambda value: name(value) if hasattr(value, "label") else "",
)
def test_the_same_weights_give_the_same_outcomes_in_every_framework(models, digits, attack, budget):
    runs = (attacked(each, attack, digits.test, budgets_to_run(attack, [budget])) for each in models.values())
    first, *others = (broken(outcomes, budget) for outcomes in runs)
    assert 0 < first.mean() < 1
    assert all((first != other).sum() <= 1 for other in others)


def random_linear(shape, classes=2, samples=12):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(math.prod(shape), classes, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    inputs = 0.4 + 0.2 * torch.rand(samples, *shape, generator=generator)
    return model, targets_of(inputs, model.logits(inputs).argmax(1), inputs)


@settings(max_examples=25)
@given(st.sampled_from(["l2", "l1"]), st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40)))
@example("l2", (3, 24, 32))
@example("l1", (4, 32, 24))
@example("l2", (1, 14, 14))
def test_square_runs_on_any_shape_and_is_the_reference_where_that_runs(norm, shape):
    (model, targets), attack = random_linear(shape), Square(norm=norm, queries=4)
    torch.manual_seed(0)
    (proposal,) = attack.propose(model, targets, [0.05])
    assert distances(proposal.inputs, targets.inputs, norm).max() < 0.0501
    reference = SquareAttack(model.logits, norm.upper(), n_queries=3, eps=0.05)
    reference.init_hyperparam(targets.inputs)
    torch.manual_seed(0)
    with suppress(RuntimeError, ZeroDivisionError):
        assert torch.equal(proposal.inputs, reference.attack_single_run(targets.inputs, targets.labels)[1].clamp(0, 1))


def test_square_is_as_strong_on_a_wide_image_as_on_the_same_one_upright():
    model, targets = random_linear((2, 14, 20), samples=100)
    upright = Classifier(lambda inputs: model(inputs.mT)), replace(targets, inputs=targets.inputs.mT.contiguous())
    rates = []
    for classifier, rows in ((model, targets), upright):
        torch.manual_seed(0)
        (proposal,) = Square(norm="l2", queries=300).propose(classifier, rows, [0.2])
        rates.append(classifier.fooled(proposal.inputs, rows.labels).float().mean().item())
    assert 0.2 < rates[1] < 0.9 and rates[0] > rates[1] - 0.07


@pytest.mark.parametrize("steps", [10, 30])
def test_apgd_follows_the_references_schedule_for_its_steps(model, digits, steps):
    inputs = tensors(digits.test, np.arange(0, 1000, 50))[0]
    targets = targets_of(inputs, model.logits(inputs).argmax(1), inputs)
    (proposal,) = ApgdCrossEntropy(steps=steps).propose(model, targets, [0.1])
    reference = APGDAttack(model, n_iter=steps, eps=0.1, seed=int(targets.seeds[0]) % 2**31)
    assert model.fooled(proposal.inputs, targets.labels).sum() > 3
    assert torch.equal(proposal.inputs, reference.perturb(inputs, targets.labels))


@pytest.mark.parametrize(
    "attack", [AutoAttack(variant="rand", eot=10), ApgdCrossEntropy(steps=20), ApgdEachClass(steps=20)], ids=name
)
def test_apgd_on_a_random_model_is_no_weaker_than_pgd_with_eot(attack):
    plain, targets = random_linear((1, 8, 8), classes=4, samples=150)
    noisy = Classifier(lambda inputs: plain(inputs + 0.05 * torch.randn_like(inputs)), random=True)
    rates = []
    for method in (PGD(), attack):
        torch.manual_seed(0)
        (proposal,) = method.propose(method.view(noisy), targets, [0.006])
        # The noise is symmetric, so the model without it is the verdict of endless draws.
        rates.append(plain.fooled(proposal.inputs, targets.labels).float().mean().item())
    assert 0.2 < rates[0] < 0.9 and rates[1] >= rates[0] - 0.03


def test_autoattack_breaks_what_the_reference_package_does():
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(64, 10, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(60, 200, (20, 1, 8, 8), generator=generator, dtype=torch.uint8)
    split = Split(pixels.numpy(), model.logits(pixels / 255).argmax(1).numpy())
    outcomes = attacked(model, AutoAttack(), split, [0.01])
    inputs, labels = tensors(split, outcomes.samples["id"])
    reference = pyautoattack.AutoAttack(model.function, eps=0.01, version="custom", attacks=["apgd-t"], seed=0)
    expected = model.fooled(reference.run_standard_evaluation(inputs, labels)[0], labels)
    assert 0 < expected.sum() < 20 and broken(outcomes, 0.01)[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("attack", "budget"),
    [
        (FGSM(targeted=True), 0.25),
        (PGD(targeted=True), 0.2),
        (Square(targeted=True, queries=300), 0.4),
        (SPSA(targeted=True, queries=600, directions=8), 0.4),
        (Boundary(targeted=True, steps=100), 7),
        (HopSkipJump(targeted=True, queries=400), 7),
        (FMN(targeted=True, norm="l2", steps=30), 4),
    ],
    ids=lambda value: name(value) if hasattr(value, "label") else "",
)
def test_a_targeted_success_is_the_samples_one_target(model, digits, attack, budget):
    # With the whole range to move in, PGD reveals each sample's target.
    wanted = attacked(model, PGD(targeted=True, steps=40, restarts=3), digits.test, [1.0]).trials[1.0][0]
    outcomes = attacked(model, attack, digits.test, budgets_to_run(attack, [budget]))
    trials, hits = outcomes.stored(budget, 1)[0], outcomes.status(budget, 1)[0] == Status.BROKEN
    assert hits.sum() >= 3 and len(set(wanted["prediction"])) > 5
    assert (trials["prediction"][hits] == wanted["prediction"][hits]).all()
    assert (trials["prediction"][hits] != outcomes.samples["label"][hits]).all()


@pytest.mark.parametrize(
    ("attack", "budget"),
    [
        (Square(queries=40), 0.05),
        (Square(queries=40, norm="l2"), 0.5),
        (Square(queries=40, norm="l1"), 3),
        (SPSA(queries=100, directions=8), 0.05),
        (HopSkipJump(queries=200), 0.0),
        (Boundary(queries=100), 0.0),
        (SinglePixel(queries=30), 1.0),
    ],
    ids=lambda value: name(value) if hasattr(value, "label") else "",
)
def test_the_query_budget_is_hard_and_truly_counted(model, digits, attack, budget):
    inputs, labels = tensors(digits.test, np.arange(0, 1000, 50))
    seen = replace(attack.view(model), queries=0)
    torch.manual_seed(0)
    (proposal,) = attack.propose(seen, targets_of(inputs[:1], labels[:1], inputs[-1:]), [budget])
    assert attack.queries / 2 < seen.queries == int(proposal.queries) <= attack.queries


def test_an_attack_sees_only_what_its_access_allows(model, digits):
    inputs = tensors(digits.test, np.arange(0, 1000, 10))[0].requires_grad_()
    truth = model.logits(inputs).softmax(1)
    views = {
        "labels": Boundary(),
        "scores": Square(),
        "rounded": Square(decimals=1),
        "top": Square(top_k=2),
        "noisy": Square(noise=0.05),
    }
    seen = {key: attack.view(model)(inputs) for key, attack in views.items()}
    assert all(not each.requires_grad and torch.equal(each.argmax(1), truth.argmax(1)) for each in seen.values())
    assert seen["labels"].unique().tolist() == [0, 1]
    torch.testing.assert_close(seen["scores"].exp(), truth)
    torch.testing.assert_close(seen["rounded"].exp(), truth.round(decimals=1), atol=1e-3, rtol=0)
    assert ((seen["top"].exp() > 2e-12).sum(1) <= 2).all()
    assert (seen["noisy"].exp() - truth).amax(1).mean() > 0.05
    coarse, fine = (rate(model, Square(queries=200, decimals=each), digits.test, 0.2) for each in (0, None))
    assert coarse < fine


def test_transfer_never_asks_its_target_and_equals_pgd_on_its_own_source(model, digits):
    inputs, labels = tensors(digits.test, np.arange(0, 1000, 10))
    targets = replace(targets_of(inputs, labels, inputs), source=model)
    (crafted,) = Transfer(source="itself").propose(Classifier(pytest.fail), targets, [0.1])
    (direct,) = PGD().propose(model, targets, [0.1])
    assert (model.fooled(crafted.inputs, labels) != model.fooled(direct.inputs, labels)).sum() <= 1


@pytest.fixture(scope="module")
def models_folder(real_data):
    if not (real_data / "models").is_dir():
        pytest.skip("no published models under HARNESS_DATA_DIR")
    return real_data


@pytest.mark.parametrize(
    ("load", "budget", "clean", "robust"),
    [(published.trades, 0.3, 0.9948, 0.9607), (published.convex, 0.1, 0.982, 0.959)],
)
def test_published_models_give_their_published_figures(models_folder, load, budget, clean, robust):
    model, split = published.as_classifier(load(models_folder)), open_dataset("mnist", models_folder).test
    assert attacked(model, FGSM(), split, [], samples="all").correct.mean() == pytest.approx(clean, abs=5e-4)
    measured = summarise(attacked(model, PGD(steps=40), split, [budget], samples=200), budget, 200, 1).robust_accuracy
    assert measured == pytest.approx(robust, abs=2.5 * math.sqrt(robust * (1 - robust) / 200))
