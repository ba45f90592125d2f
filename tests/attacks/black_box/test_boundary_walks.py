"""Boundary and HopSkipJump, and the starts that they walk from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.black_box.starts import blend_towards_originals, find_starts
from harness.attacks.wrappers.foolbox import Foolbox, foolbox
from harness.core.outcomes import Cause, Status
from harness.domains.image.dataset import ImageSplit
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.verify import verify
from tests.attacks.helpers import distances
from tests.support import attacked, broken, mistaken, proposal_of, targets_of, tensors


@pytest.mark.integration
def test_boundary_is_no_weaker_than_foolbox_from_the_same_starts(model, peer, digits):
    inputs, labels = tensors(digits.test, np.arange(0, 1000, 25))
    correct = ~mistaken(model, inputs, labels)
    batch = targets_of(inputs[correct], labels[correct], inputs)
    starts = blend_towards_originals(model, batch, find_starts(model, batch)).inputs
    torch.manual_seed(0)
    theirs = foolbox.attacks.BoundaryAttack(steps=600).run(peer, batch.inputs, batch.labels, starting_points=starts)
    ours = proposal_of(Boundary(steps=600), model, batch, 0.0)
    assert distances(ours.change, batch.inputs, "l2").mean() <= distances(theirs, batch.inputs, "l2").mean()


def test_a_stopped_boundary_answers_larger_budgets_exactly(model, digits):
    stopped, direct, whole = (attacked(model, Boundary(steps=150), digits.test, [stop]) for stop in (3.0, 4.0, 0.0))
    assert 0 < broken(stopped, 3.0).mean() < broken(stopped, 4.0).mean()
    np.testing.assert_array_equal(broken(stopped, 4.0), broken(direct, 4.0))
    np.testing.assert_array_equal(broken(stopped, 3.0), broken(whole, 3.0))
    assert (stopped.status(2.0, 1) == Status.NOT_RUN).all()


@pytest.mark.parametrize("attack", [Boundary(steps=20), Foolbox(name="BoundaryAttack", options={"steps": 20})])
def test_samples_without_a_start_fail_and_the_others_proceed(attack):
    # Class 0 everywhere but at the one image of class 1, which only the pool can supply, and not for itself.
    pixels = np.random.default_rng(0).integers(0, 200, (25, 1, 4, 4), dtype=np.uint8)
    constant = Classifier(lambda inputs: torch.tensor([1.0, 0.0]).repeat(len(inputs), 1))
    hopeless = attacked(constant, attack, ImageSplit(pixels, np.zeros(25, np.int64)), [0.0])
    assert (hopeless.status(1.0, 1) == Status.FAILED).all() and (hopeless.causes(1.0, 1) == Cause.NO_START).all()

    pixels[0] = 255
    bright = Classifier(lambda inputs: torch.stack([0.95 + 0 * inputs.sum((1, 2, 3)), inputs.amin((1, 2, 3))], 1))
    batch = targets_of(
        *tensors(ImageSplit(pixels, (np.arange(25) == 0).astype(np.int64)), np.arange(25)), torch.zeros(1, 1, 4, 4)
    )
    proposal = proposal_of(attack, bright, batch, 0.0)
    assert mistaken(bright, proposal.change, batch.labels).tolist() == [True] + [False] * 24
    first, *others = verify(bright, replace(batch, threat=IMAGES.threat("l2")), proposal, attack.traits, 0.0)
    # The nearest image of class 0 has one pixel at 0.95.
    assert (first["status"], first["cause"]) == (Status.HELD, Cause.NONE) and 0.049 < first["distance"] < 0.21
    assert {(trial["status"], trial["cause"]) for trial in others} == {(Status.FAILED, Cause.NO_START)}


@pytest.mark.integration
def test_hop_skip_jump_is_no_weaker_than_foolboxs_on_as_many_queries(model, digits):
    theirs = attacked(model, Foolbox(name="HopSkipJumpAttack", options={"steps": 5}), digits.test, [0.0])
    ours = attacked(model, HopSkipJump(queries=int(theirs.trials[0.0]["queries"].max())), digits.test, [0.0])
    medians = [np.median(outcomes.trials[0.0]["distance"][0, outcomes.correct]) for outcomes in (ours, theirs)]
    assert medians[0] <= medians[1]
