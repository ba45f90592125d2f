"""The searches for a patch, a turn and colours, against closed forms and brute force."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import unfold

from benchmarks.plain_patch_rs import patch_rs
from harness.core.behaviour import MultiLabel
from harness.core.outcomes import Cause, Status
from harness.domains.image.attacks.camera.attacks import Colour, Patch, Spatial
from harness.domains.image.data.named import open_dataset
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.goal import Flip, Target
from harness.protocol.rows import ActiveRows
from harness.protocol.verify import verify
from tests import published
from tests.attacks.helpers import name
from tests.support import matrix, mistaken, targets_of, tensors

ACCESSES = ("gradients", "scores", "labels")
GRID = torch.cartesian_prod(torch.linspace(-30, 30, 31), *[torch.linspace(-3, 3, 5)] * 2)


def trials_of(attack, model, batch, budget):
    batch = replace(batch, threat=attack.narrowed(IMAGES.threat(attack.kind)))
    (proposal,) = attack.propose(attack.view(model), batch, [budget])
    return verify(model, batch, proposal, attack.traits, budget)


def is_broken(attack, model, batch, budget):
    trials = trials_of(attack, model, batch, budget)
    assert not (trials["status"] == Status.FAILED).any()
    return trials["status"] == Status.BROKEN


def batch_of(model, images):
    return targets_of(images, model.logits(images).argmax(1), images)


def linear_case(shape, classes, samples=40):
    """The classes differ in scale, so the likeliest rival is not always the easiest to reach."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(classes, *shape, generator=generator)
    weights *= 0.3 + torch.rand(classes, 1, 1, 1, generator=generator)
    images = torch.rand(samples, *shape, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights.flatten(1).T)
    return model, weights, batch_of(model, images)


def most_gained(slopes, images, side):
    """The closed form: each value goes to the bound that its slope points at, in the square where that gains most."""
    gains = torch.maximum(slopes * (1 - images[:, None]), -slopes * images[:, None])
    return unfold(gains.flatten(0, 1), side).sum(1).amax(1).view(gains.shape[:2])


def highest_leads(model, weights, batch, side):
    logits, labels = model.logits(batch.inputs), batch.labels[:, None]
    leads = logits - logits.gather(1, labels) + most_gained(weights - weights[labels], batch.inputs, side)
    return leads.scatter(1, labels, -torch.inf).amax(1).numpy()


@pytest.mark.parametrize(
    ("shape", "classes", "side"), [((3, 20, 31), 2, 2), ((1, 30, 17), 3, 2), ((1, 40, 40), 30, 1), ((3, 60, 3), 2, 3)]
)
def test_a_patch_equals_the_closed_form_on_a_linear_model(shape, classes, side):
    model, weights, batch = linear_case(shape, classes)
    leads, trials = highest_leads(model, weights, batch, side), trials_of(Patch(), model, batch, side)
    held = trials["status"] == Status.HELD
    assert 0 < held.sum() < len(held) and (held == (leads < 0)).all()
    np.testing.assert_allclose(-trials["lead"][held], leads[held], atol=1e-3)


@pytest.mark.parametrize(("access", "share"), [("scores", 1), ("labels", 0.9)])
def test_without_gradients_a_patch_nears_the_closed_form(access, share):
    model, weights, batch = linear_case((3, 10, 13), 3)
    breakable = highest_leads(model, weights, batch, 2) > 0
    broken = is_broken(Patch(access=access, queries=3000), model, batch, 2)
    assert not breakable.all() and not (broken & ~breakable).any() and broken.sum() >= share * breakable.sum()


@pytest.mark.parametrize("access", matrix(ACCESSES, quick=["gradients"]))
def test_a_patch_reaches_a_target_and_flips_a_label(access):
    attack = Patch(access=access, queries=2000)
    model, weights, batch = linear_case((1, 9, 12), 2)
    aimed = is_broken(attack, model, replace(batch, goal=Target(1 - batch.labels)), 2)
    assert 0 < aimed.sum() < len(aimed) and (aimed == (highest_leads(model, weights, batch, 2) > 0)).mean() >= 0.9

    leads = model.logits(batch.inputs)
    signs = torch.where(leads > 0, -1, 1)
    flippable = (signs * leads + most_gained(signs[..., None, None, None] * weights, batch.inputs, 1) > 0).any(1)
    tagger = Classifier(lambda inputs: torch.nn.functional.pad(model.function(inputs), (1, 0)))
    tagger.multi_label = MultiLabel(thresholds=(0.5, 0.5), is_probability=True)
    (proposal,) = attack.propose(tagger, replace(batch, goal=Flip.of(leads > 0), threat=IMAGES.threat("patch")), [1])
    answers = model.logits(IMAGES.threat("patch").rebuild(batch.inputs, proposal.change)) > 0
    flipped = (answers != (leads > 0)).any(1).numpy()
    assert 0 < flipped.sum() < len(flipped) and (flipped == flippable.numpy()).mean() >= 0.9


@pytest.mark.parametrize("access", matrix(ACCESSES, quick=["scores"]))
def test_a_patch_finds_a_trigger_at_any_place(access):
    """The first pixel says where each image's trigger is, and nothing but a white square there moves the model."""
    places = torch.tensor([0, 10, 37, 77, 87])
    images = torch.full((len(places), 1, 11, 13), 0.3)
    images[:, 0, 0, 0] = places / 100

    def triggered(inputs):
        darkest = unfold(inputs[:, :, 1:], 3).amin(1).gather(1, (inputs[:, 0, :1, 0] * 100).round().long() % 88)
        return torch.cat([torch.full_like(darkest, 0.01), (darkest - 0.9).relu()], 1)

    model = Classifier(triggered)
    assert is_broken(Patch(access=access, queries=2000), model, batch_of(model, images), 3).all()


def test_a_patch_on_labels_that_never_sees_a_mistake_has_not_tested_the_model():
    model = Classifier(lambda inputs: inputs.new_tensor([1, 0]).expand(len(inputs), 2), access="labels")
    trials = trials_of(Patch(queries=500), model, batch_of(model, torch.rand(2, 1, 6, 6)), 2)
    assert (trials["cause"] == Cause.NO_START).all()


@pytest.mark.integration
def test_a_patch_is_as_strong_as_patch_rs_and_scores_come_near_gradients(real_data):
    network, test = published.cifar_cnn_a(real_data), open_dataset("cifar10", real_data).test
    model, (images, labels) = Classifier(network), tensors(test, np.arange(24))
    right = ~mistaken(model, images, labels)
    batch = targets_of(images[right], labels[right], images)
    torch.manual_seed(0)
    theirs = ~patch_rs(network, batch.inputs, batch.labels, 3, 2000).numpy()
    gradients, scores = (is_broken(Patch(access=access), model, batch, 3) for access in ("gradients", "scores"))
    assert 0 < theirs.sum() <= min(gradients.sum(), scores.sum()) < len(batch) and (gradients != scores).sum() <= 1


def fooled_by_any(model, batch, threat, changes):
    def fooled(image, label):
        return mistaken(model, threat.rebuild(image.expand(len(changes), -1, -1, -1), changes), label).any()

    return np.array(list(map(fooled, batch.inputs, batch.labels)))


def right_digits(model, digits, count):
    images, labels = tensors(digits.test, np.arange(count) * 17 % len(digits.test))
    right = ~mistaken(model, images, labels)
    return targets_of(images[right], labels[right], images)


@pytest.mark.parametrize("access", matrix(["gradients", "labels"], quick=["gradients"]))
def test_spatial_breaks_all_that_the_grid_does_in_a_fifth_of_its_passes(model, digits, access):
    batch = right_digits(model, digits, 20)
    trials = trials_of(Spatial(access=access), model, batch, 30)
    assert (trials["status"] == Status.BROKEN)[fooled_by_any(model, batch, IMAGES.threat("spatial"), GRID)].all()
    assert trials["queries"].mean() <= len(GRID) / 5


@pytest.mark.parametrize("access", ["gradients", "labels"])
def test_spatial_tries_every_point_of_the_grid(access):
    image, seen = torch.rand(1, 1, 30, 32, generator=torch.Generator().manual_seed(0)), []

    def steady(inputs):
        seen.append(inputs.flatten(1))
        return torch.stack([100 + inputs.mean((1, 2, 3)), torch.zeros(len(inputs))], 1)

    model = Classifier(steady)
    assert not is_broken(Spatial(access=access), model, batch_of(model, image), 30).any()
    grid = IMAGES.threat("spatial").rebuild(image.expand(len(GRID), -1, -1, -1), GRID).flatten(1)
    assert torch.cdist(grid.double(), torch.cat(seen).double()).amin(1).max() < 1e-3


def near(threat, images, change, radius):
    """A model that errs only on what is this close to one change of each image."""
    worst = threat.rebuild(images, images.new_tensor(change).expand(len(images), -1)).flatten(1)

    def function(inputs):
        distances = (inputs.flatten(1)[:, None] - worst).norm(dim=2).amin(1)
        return torch.stack([distances, torch.full_like(distances, radius)], 1)

    return Classifier(function)


@pytest.mark.parametrize(
    ("attack", "budget", "change", "radius"),
    [(Spatial(shift=3), 30, [13, 0.7, -2.2], 0.4), (Colour(), 0.4, [0.17, -0.22, 0.2, -0.15], 0.5)],
    ids=["spatial", "colour"],
)
def test_a_mistake_between_the_points_of_the_grid_is_found(attack, budget, change, radius):
    noise = torch.rand(4, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    images, threat = torch.nn.functional.interpolate(noise, (16, 20), mode="bilinear"), IMAGES.threat(attack.kind)
    model = near(threat, images, change, radius)
    batch, limits = batch_of(model, images), attack.narrowed(threat).limits(budget, (3, 16, 20))
    axes = (torch.linspace(-limit, limit, count) for limit, count in zip(limits, attack.levels, strict=True))
    assert not batch.labels.any() and not fooled_by_any(model, batch, threat, torch.cartesian_prod(*axes)).any()
    assert is_broken(attack, model, batch, budget).all()


@pytest.mark.parametrize("access", ACCESSES)
def test_an_invariant_model_holds(access):
    images = torch.zeros(6, 1, 24, 30)
    images[:, :, 8:16, 11:19] = torch.linspace(0.2, 0.8, 6)[:, None, None, None]
    ink = Classifier(lambda inputs: (inputs.sum((1, 2, 3))[:, None] - 32) * torch.tensor([-1, 1]))
    assert not is_broken(Spatial(access=access), ink, batch_of(ink, images), 180).any()

    images[::2] = images[::2].roll(8, 3)
    sides = Classifier(lambda inputs: inputs[:, 0, 12, [15, 23]])
    assert not is_broken(Colour(access=access), sides, batch_of(sides, images), 0.9).any()


@pytest.mark.parametrize("access", ACCESSES)
def test_colour_equals_the_closed_form_on_a_model_of_brightness(access):
    """Nothing is clipped here, and only the brightness moves a grey image's mean."""
    levels = torch.linspace(0.22, 0.4, 20)
    images = levels[:, None, None, None] + torch.linspace(-0.05, 0.05, 12).view(1, 3, 4)
    model = Classifier(lambda inputs: (inputs.mean((1, 2, 3))[:, None] - 0.3) * torch.tensor([-1, 1]))
    broken = is_broken(Colour(access=access), model, batch_of(model, images), 0.15)
    assert (broken == ((0.3 / levels - 1).abs() < 0.15).numpy()).all() and 0 < broken.sum() < 20


LIMITED = list(itertools.product([Patch, Spatial, Colour], ["scores", "labels"], [1, 7, 45, 300], [False, True]))


@pytest.mark.parametrize(("kind", "access", "queries", "random"), matrix(LIMITED, quick=LIMITED[4::8] + LIMITED[7::8]))
def test_the_queries_are_counted_and_keep_to_their_limit(kind, access, queries, random):
    linear, _, batch = linear_case((3, 6, 7), 3, samples=12)
    model = Classifier(lambda inputs: linear.function(inputs + 0.02 * random * torch.randn_like(inputs)), random=random)
    asked = []
    counted = replace(model, function=lambda inputs: asked.append(len(inputs)) or model.function(inputs), padded=False)
    attack, budget = kind(access=access, queries=queries), {Patch: 1, Spatial: 2, Colour: 0.1}[kind]
    (proposal,) = attack.propose(counted, replace(batch, threat=IMAGES.threat(attack.kind)), [budget])
    assert proposal.queries.min() > 0 and proposal.queries.max() <= queries and sum(asked) <= proposal.queries.sum()


ALONE = [(Patch(access=access, queries=600), 1) for access in ACCESSES] + [(Spatial(shift=0), 8), (Colour(), 0.1)]


@pytest.mark.parametrize(("attack", "budget"), ALONE, ids=lambda value: name(value) if hasattr(value, "kind") else "")
def test_a_samples_outcome_does_not_depend_on_its_batch(attack, budget):
    model, _, batch = linear_case((3, 16, 18), 3, samples=16)
    whole, rows = trials_of(attack, model, batch, budget), torch.arange(16) % 4 > 0
    part = trials_of(attack, model, batch.only(ActiveRows(rows)), budget)
    assert len(set(part["status"])) == 2 and (whole[rows.numpy()] == part).all()


@pytest.mark.integration
@pytest.mark.parametrize(("attack", "budget"), ALONE, ids=lambda value: name(value) if hasattr(value, "kind") else "")
@pytest.mark.parametrize("defence", ["rounding", "noise"])
def test_rounding_and_noise_hide_few_successes(attack, budget, defence):
    model, _, batch = linear_case((3, 8, 9), 3)
    torch.manual_seed(0)
    if defence == "rounding":
        defended = Classifier(lambda inputs: model.function((inputs * 64).round() / 64))
    else:
        defended = Classifier(lambda inputs: model.function(inputs + 0.01 * torch.randn_like(inputs)), random=True)
    attack = attack.model_copy(update={"queries": 3000})
    assert is_broken(attack, defended, batch, budget).sum() >= is_broken(attack, model, batch, budget).sum() - 2
