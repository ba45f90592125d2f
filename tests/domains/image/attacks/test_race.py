"""The race against closed forms, the reference package, and models that mask their gradients."""

from dataclasses import replace

import numpy as np
import pyautoattack
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.attacks.gradient.pgd import PGD
from harness.core.outcomes import Cause, Status
from harness.domains.image.attacks import race_plan
from harness.domains.image.attacks.race import Race
from harness.models.classifier import Classifier
from harness.protocol.rows import ActiveRows
from tests.attacks.helpers import distances, linear_problem, random_linear
from tests.support import assert_same_trials, attacked, broken, matrix, mistaken, proposal_of, targets_of, tensors


def exact_distances(model, batch, norm):
    """To the nearest boundary of a linear model."""
    weights = torch.autograd.functional.jacobian(model.function, batch.inputs[:1])[0].flatten(1)
    logits = model.logits(batch.inputs)
    margins = logits.gather(1, batch.labels[:, None]) - logits
    slopes = (weights[batch.labels][:, None] - weights).norm({"linf": 1, "l2": 2}[norm], dim=2)
    return (margins / slopes).nan_to_num(torch.inf).amin(1)


@settings(max_examples=6)
@given(st.sampled_from(["linf", "l2"]), st.sampled_from([2, 3, 4, 10, 100]), st.sampled_from([1e-3, 1, 1e4]))
def test_the_race_breaks_exactly_what_a_linear_model_allows_whatever_its_classes_and_scale(norm, classes, scale):
    plain, batch = random_linear((2, 5, 7), classes, samples=20)
    exact = exact_distances(plain, batch, norm)
    budget = exact.median().item() * 1.01
    model = Classifier(lambda inputs: plain.function(inputs) * scale)
    proposal = proposal_of(Race(norm=norm), model, batch, budget)
    fooled = mistaken(plain, proposal.change, batch.labels)
    assert distances(proposal.change, batch.inputs, norm).max() <= budget * 1.0001
    assert fooled[exact < budget * 0.999].all() and not fooled[exact > budget * 1.001].any()


@pytest.mark.integration
@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.1), ("l2", 1.5)])
def test_the_race_breaks_all_that_targeted_apgd_does_in_fewer_passes(model, digits, norm, budget):
    inputs = tensors(digits.test, np.arange(0, 1000, 40))[0]
    batch = targets_of(inputs, model.logits(inputs).argmax(1), inputs)
    ours, theirs = replace(model, queries=0), replace(model, queries=0)
    fooled = mistaken(model, proposal_of(Race(norm=norm), ours, batch, budget).change, batch.labels)
    reference = pyautoattack.AutoAttack(
        theirs, norm=norm.capitalize(), eps=budget, seed=0, attacks=["apgd-t"], version="custom"
    )
    expected = mistaken(model, reference.run_standard_evaluation(inputs, batch.labels)[0], batch.labels)
    assert 0 < expected.sum() < len(batch) and fooled[expected].all()
    assert ours.queries < theirs.queries


@pytest.mark.parametrize(("norm", "budget"), matrix([("linf", 0.1), ("l2", 1.5)], quick=[("linf", 0.1)]))
def test_a_samples_result_does_not_depend_on_the_others(model, digits, norm, budget):
    inputs = tensors(digits.test, np.arange(0, 1000, 50))[0]
    batch = targets_of(inputs, model.logits(inputs).argmax(1), inputs)
    some = ActiveRows(torch.arange(len(batch)) % 3 == 0)
    whole = proposal_of(Race(norm=norm), model, batch, budget)
    part = proposal_of(Race(norm=norm), replace(model, batch_size=16), batch.only(some), budget)
    assert 0 < part.claimed.sum() < len(some)
    assert torch.equal(part.change, whole.change[some.indices])
    assert torch.equal(part.queries, whole.queries[some.indices])


def test_a_row_on_which_the_blurred_trial_nearly_won_still_gets_the_blurred_rounds(monkeypatch):
    """A slope leads part of the way to the second class. Only noise finds the third, which lies beyond a plain."""
    monkeypatch.setattr(race_plan, "FIRST_LEAPS", replace(race_plan.FIRST_LEAPS, closed=torch.inf))

    def logits(images):
        pixels = images.flatten(1)
        slope, beyond = 0.6 * pixels[:, 3:].sum(1) / 33**0.5, (20 * (pixels[:, 0] - 0.4)).clamp(0, 2)
        return torch.stack([torch.zeros_like(slope), slope - 1, 6 * beyond - 10], 1)

    images = torch.full((16, 1, 6, 6), 0.01)
    batch = targets_of(images, torch.zeros(16, dtype=torch.long), images)
    assert (logits(proposal_of(Race(norm="l2"), Classifier(logits), batch, 1.1).change).argmax(1) == 2).sum() >= 4


def best_sum(gains, costs, units):
    """A knapsack: each value makes one move. `gains` is (value, move), and `costs` has each move's whole units."""
    best = torch.zeros(units + 1)
    left = torch.arange(units + 1)[:, None] - costs
    for row in gains:
        best = (best[left.clamp_min(0)] + row).where(left >= 0, -torch.inf).amax(1)
    return best[-1]


@pytest.mark.parametrize(("norm", "budget", "slope", "ink"), [("l2", 0.6, 0.3, 0.15), ("l1", 1.5, 0, 0.3)])
def test_values_behind_a_steep_sigmoid_gain_nearly_what_a_knapsack_finds(norm, budget, slope, ink):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(144, generator=generator)
    image = torch.rand(144, generator=generator) * (torch.rand(144, generator=generator) < ink)
    moves = torch.linspace(-1, 1, 101)

    def terms(pixels):
        return weights * (slope * pixels + torch.sigmoid(40 * (pixels - 0.4)))

    gains = (terms((image + moves[:, None]).clamp(0, 1)) - terms(image)).T
    costs = 300 * (moves.abs() / budget) ** {"l2": 2, "l1": 1}[norm]
    limit = terms(image).sum() + 0.97 * best_sum(gains, costs.ceil().long(), 300)
    model = Classifier(lambda images: (terms(images.flatten(1)).sum(1, keepdim=True) - limit) * torch.tensor([0, 1]))
    # Each copy draws its own noise.
    images = image.view(1, 1, 12, 12).repeat(20, 1, 1, 1)
    batch = targets_of(images, torch.zeros(20, dtype=torch.long), images)
    assert model.logits(proposal_of(Race(norm=norm), model, batch, budget).change).argmax(1).all()


def test_a_clamp_hides_little_that_plain_ascent_finds_behind_it():
    generator = torch.Generator().manual_seed(2)
    first, second = torch.randn(144, 64, generator=generator), torch.randn(64, generator=generator)
    image = torch.rand(144, generator=generator)

    def height(clamped):
        return ((clamped - 0.5) @ first).tanh() @ second

    low, point, high = ((image + change).clamp(0.4, 0.6) for change in (-0.25, 0, 0.25))
    start = height(point)
    for step in torch.linspace(0.2, 0, 200):
        point = (point + step * torch.func.grad(height)(point).sign()).clamp(low, high)
    limit = start + 0.97 * (height(point) - start)
    model = Classifier(lambda images: (height(images.flatten(1).clamp(0.4, 0.6)) - limit)[:, None] * torch.arange(2))
    images = image.view(1, 1, 12, 12).repeat(20, 1, 1, 1)
    batch = targets_of(images, torch.zeros(20, dtype=torch.long), images)
    assert model.logits(proposal_of(Race(), model, batch, 0.25).change).argmax(1).sum() >= 18


def test_a_top_up_equals_one_run():
    model, split = linear_problem()
    small = attacked(model, Race(), split, [0.03], samples=10)
    larger = [attacked(model, Race(), split, [0.03, 0.05], samples=40, known=known) for known in (small, None)]
    assert 0 < broken(larger[0], 0.03).mean() < 1
    assert_same_trials(*larger)


def quantised(model, inputs):
    return model(torch.round(inputs * 16) / 16)


def rippled(model, inputs):
    return model(inputs + 0.002 * torch.sin(5000 * inputs))


def reversed_gradient(model, inputs):
    return model(2 * inputs.detach() - inputs)


@pytest.mark.parametrize("masking", matrix([quantised, rippled, reversed_gradient], quick=[quantised]))
def test_a_model_that_masks_its_gradients_falls(model, digits, masking):
    masked = Classifier(lambda inputs: masking(model, inputs))
    assert broken(attacked(masked, PGD(), digits.test, [0.25]), 0.25).mean() < 0.5
    assert broken(attacked(masked, Race(), digits.test, [0.25]), 0.25).mean() > 0.9


def test_a_model_that_hides_most_of_its_gradient_falls_as_far_as_a_linear_model_allows():
    plain, batch = random_linear((1, 6, 6), 2, samples=30)
    exact = exact_distances(plain, batch, "linf")
    budget = exact.median().item()
    shown = torch.arange(6) < 1
    masked = Classifier(lambda inputs: plain(inputs.where(shown, inputs.detach())))
    fooled = mistaken(plain, proposal_of(Race(), masked, batch, budget).change, batch.labels)
    assert fooled[exact < 0.95 * budget].all()


def test_a_model_that_shows_neither_gradients_nor_scores_falls_as_far_as_a_linear_model_allows():
    plain, batch = random_linear((1, 6, 6), 3, samples=12)
    exact = exact_distances(plain, batch, "linf")
    flat = Classifier(lambda inputs: torch.eye(3)[plain(inputs).argmax(1)] + 0 * inputs.sum())
    budget = exact.median().item()
    fooled = mistaken(plain, proposal_of(Race(), flat, batch, budget).change, batch.labels)
    assert fooled[exact < 0.9 * budget].all() and fooled.sum() > 3


def test_a_model_that_shows_nothing_at_all_is_not_called_robust():
    _, split = linear_problem(12)
    constant = Classifier(lambda inputs: torch.eye(3)[split.labels[0]] + 0 * inputs.flatten(1)[:, :3])
    trials = attacked(constant, Race(), split, [0.02], samples=8).trials[0.02]
    right = trials[trials["status"] != Status.CLEAN_ERROR]
    assert len(right) and (right["cause"] == Cause.NO_START).all()


def test_on_a_random_model_the_race_is_no_weaker_than_pgd_with_eot():
    plain, batch = random_linear((1, 8, 8), classes=4, samples=100)
    noisy = Classifier(lambda inputs: plain(inputs + 0.05 * torch.randn_like(inputs)), batch_size=4096, random=True)
    rates = []
    for attack in (PGD(eot=5), Race(eot=5)):
        torch.manual_seed(0)
        proposal = proposal_of(attack, attack.view(noisy), batch, 0.006)
        # The noise is symmetric, so the model without it is the verdict of endless draws.
        rates.append(mistaken(plain, proposal.change, batch.labels).float().mean().item())
    assert 0.2 < rates[0] < 0.9 and rates[1] >= rates[0] - 0.03
