"""AutoAttack, APGD and Square against the reference implementation."""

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

from harness.attacks.pgd import PGD
from harness.domains.image.attacks.autoattack import (
    ApgdCrossEntropy,
    ApgdEachClass,
    AutoAttack,
    Square,
)
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from tests.attacks.helpers import distances, name, random_linear
from tests.support import attacked, broken, proposal_of, targets_of, tensors


@settings(max_examples=25)
@given(st.sampled_from(["l2", "l1"]), st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40)))
@example("l2", (3, 24, 32))
@example("l1", (4, 32, 24))
@example("l2", (1, 14, 14))
def test_square_runs_on_any_shape_and_is_the_reference_where_that_runs(norm, shape):
    model, batch = random_linear(shape)
    attack = Square(norm=norm, queries=4)
    torch.manual_seed(0)
    proposal = proposal_of(attack, model, batch, 0.05)
    assert distances(proposal.inputs, batch.inputs, norm).max() < 0.0501
    reference = SquareAttack(model.logits, norm.upper(), n_queries=3, eps=0.05)
    reference.init_hyperparam(batch.inputs)
    torch.manual_seed(0)
    with suppress(RuntimeError, ZeroDivisionError):
        assert torch.equal(proposal.inputs, reference.attack_single_run(batch.inputs, batch.labels)[1].clamp(0, 1))


def test_square_is_as_strong_on_a_wide_image_as_on_the_same_one_upright():
    model, batch = random_linear((2, 14, 20), samples=100)
    upright = Classifier(lambda inputs: model(inputs.mT)), replace(batch, inputs=batch.inputs.mT.contiguous())
    rates = []
    for classifier, rows in ((model, batch), upright):
        torch.manual_seed(0)
        proposal = proposal_of(Square(norm="l2", queries=300), classifier, rows, 0.2)
        rates.append(classifier.fooled(proposal.inputs, rows.labels).float().mean().item())
    assert 0.2 < rates[1] < 0.9 and rates[0] > rates[1] - 0.07


@pytest.mark.parametrize("steps", [10, 30])
def test_apgd_follows_the_references_schedule_for_its_steps(model, digits, steps):
    inputs = tensors(digits.test, np.arange(0, 1000, 50))[0]
    batch = targets_of(inputs, model.logits(inputs).argmax(1), inputs)
    proposal = proposal_of(ApgdCrossEntropy(steps=steps), model, batch, 0.1)
    reference = APGDAttack(model, n_iter=steps, eps=0.1, seed=int(batch.seeds[0]) % 2**31)
    assert model.fooled(proposal.inputs, batch.labels).sum() > 3
    assert torch.equal(proposal.inputs, reference.perturb(inputs, batch.labels))


@pytest.mark.parametrize(
    "attack", [AutoAttack(variant="rand", eot=10), ApgdCrossEntropy(steps=20), ApgdEachClass(steps=20)], ids=name
)
def test_apgd_on_a_random_model_is_no_weaker_than_pgd_with_eot(attack):
    plain, batch = random_linear((1, 8, 8), classes=4, samples=150)
    noisy = Classifier(lambda inputs: plain(inputs + 0.05 * torch.randn_like(inputs)), random=True)
    rates = []
    for method in (PGD(), attack):
        torch.manual_seed(0)
        proposal = proposal_of(method, method.view(noisy), batch, 0.006)
        # The noise is symmetric, so the model without it is the verdict of endless draws.
        rates.append(plain.fooled(proposal.inputs, batch.labels).float().mean().item())
    assert 0.2 < rates[0] < 0.9 and rates[1] >= rates[0] - 0.03


def test_autoattack_breaks_what_the_reference_package_does():
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(64, 10, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(60, 200, (20, 1, 8, 8), generator=generator, dtype=torch.uint8)
    split = ImageSplit(pixels.numpy(), model.logits(pixels / 255).argmax(1).numpy())
    outcomes = attacked(model, AutoAttack(), split, [0.01])
    inputs, labels = tensors(split, outcomes.samples["id"])
    reference = pyautoattack.AutoAttack(model.function, eps=0.01, version="custom", attacks=["apgd-t"], seed=0)
    expected = model.fooled(reference.run_standard_evaluation(inputs, labels)[0], labels)
    assert 0 < expected.sum() < 20 and broken(outcomes, 0.01)[0].tolist() == expected.tolist()
