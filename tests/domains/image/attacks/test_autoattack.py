"""AutoAttack and its parts against the reference implementation."""

from dataclasses import replace

import numpy as np
import pyautoattack
import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack

from harness.attacks.gradient.pgd import PGD
from harness.domains.image.attacks.autoattack import (
    ApgdCrossEntropy,
    ApgdEachClass,
    AutoAttack,
    FabEachClass,
)
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from tests.attacks.helpers import linear_problem, name, random_linear
from tests.support import attacked, broken, matrix, mistaken, proposal_of, targets_of, tensors


@pytest.mark.parametrize("steps", [10, 30])
def test_apgd_follows_the_references_schedule_for_its_steps(model, digits, steps):
    inputs = tensors(digits.test, np.arange(0, 1000, 50))[0]
    batch = targets_of(inputs, model.logits(inputs).argmax(1), inputs)
    proposal = proposal_of(ApgdCrossEntropy(steps=steps), model, batch, 0.1)
    reference = APGDAttack(model, n_iter=steps, eps=0.1, seed=int(batch.seeds[0]) % 2**31)
    assert mistaken(model, proposal.change, batch.labels).sum() > 3
    assert torch.equal(proposal.change, reference.perturb(inputs, batch.labels))


@pytest.mark.parametrize(
    "attack",
    matrix(
        [AutoAttack(variant="rand", eot=10), ApgdCrossEntropy(steps=20), ApgdEachClass(steps=20)],
        quick=[ApgdCrossEntropy(steps=20)],
    ),
    ids=name,
)
def test_apgd_on_a_random_model_is_no_weaker_than_pgd_with_eot(attack):
    plain, batch = random_linear((1, 8, 8), classes=4, samples=150)
    noisy = Classifier(lambda inputs: plain(inputs + 0.05 * torch.randn_like(inputs)), random=True)
    rates = []
    for method in (PGD(), attack):
        torch.manual_seed(0)
        proposal = proposal_of(method, method.view(noisy), batch, 0.006)
        # The noise is symmetric, so the model without it is the verdict of endless draws.
        rates.append(mistaken(plain, proposal.change, batch.labels).float().mean().item())
    assert 0.2 < rates[0] < 0.9 and rates[1] >= rates[0] - 0.03


@pytest.mark.integration
def test_autoattack_breaks_what_the_reference_package_does():
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(64, 10, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(60, 200, (20, 1, 8, 8), generator=generator, dtype=torch.uint8)
    split = ImageSplit(pixels.numpy(), model.logits(pixels / 255).argmax(1).numpy())
    outcomes = attacked(model, AutoAttack(), split, [0.01])
    inputs, labels = tensors(split, outcomes.samples["id"])
    reference = pyautoattack.AutoAttack(model.function, eps=0.01, version="custom", attacks=["apgd-t"], seed=0)
    expected = mistaken(model, reference.run_standard_evaluation(inputs, labels)[0], labels)
    assert 0 < expected.sum() < 20 and broken(outcomes, 0.01)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_fab_runs_once_because_its_seed_changes_nothing(norm):
    model, batch = random_linear((1, 8, 8), classes=4)
    attack = FabEachClass(norm=norm, steps=5)
    first, second = (proposal_of(attack, model, replace(batch, protocol_seed=seed), 0.5) for seed in (0, 1))
    assert mistaken(model, first.change, batch.labels).any() and torch.equal(first.change, second.change)
    model, split = linear_problem()
    assert attacked(model, attack, split, [0.5], repeats=3).trials[0.5].shape[0] == 1
