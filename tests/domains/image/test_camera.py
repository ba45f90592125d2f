"""The threats rebuild what SciPy, NumPy and colorsys make of the same parameters, and measure it truly."""

import colorsys
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from harness.core.errors import HarnessError
from harness.core.outcomes import Cause
from harness.domains.image.attacks.camera.attacks import Colour, Patch, Spatial
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.batch import Proposal
from harness.protocol.verify import verify
from tests.support import targets_of

PATCH, SPATIAL, COLOUR = map(IMAGES.threat, ("patch", "spatial", "colour"))
SHAPES = [(3, 9, 14), (1, 12, 7), (4, 6, 6)]


def images(shape, count=5):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))


def shares(count, size):
    return 2 * torch.rand(count, size, generator=torch.Generator().manual_seed(1)) - 1


@pytest.mark.parametrize("shape", SHAPES)
def test_a_turn_and_a_shift_are_scipys(shape):
    clean, change = images(shape), shares(5, 3) * torch.tensor([180, 3, 3])
    centre = (np.array(shape[1:]) - 1) / 2
    for image, (angle, right, down), rebuilt in zip(
        clean, change.tolist(), SPATIAL.rebuild(clean, change), strict=True
    ):
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        back = np.array([[cos, sin], [-sin, cos]])
        offset = centre - back @ (centre + np.array([down, right]))
        expected = [ndimage.affine_transform(plane, back, offset, order=1, mode="grid-constant") for plane in image]
        np.testing.assert_allclose(rebuilt, expected, atol=1e-5)


def test_the_parameters_of_a_turn_mean_what_they_are_called():
    clean = images((1, 6, 6), 1)
    turned, moved = (SPATIAL.rebuild(clean, torch.tensor([change]))[0, 0] for change in ([90.0, 0, 0], [0.0, 2, 1]))
    np.testing.assert_allclose(turned, np.rot90(clean[0, 0]), atol=1e-5)
    np.testing.assert_allclose(moved, np.pad(clean[0, 0], ((1, 0), (2, 0)))[:6, :6], atol=1e-5)


def jittered(image, brightness, contrast, saturation, hue):
    def grey(pixels):
        return np.tensordot([0.299, 0.587, 0.114], pixels, 1) if len(pixels) == 3 else pixels.mean(0)

    image = np.clip(image * (1 + brightness), 0, 1)
    image = np.clip(grey(image).mean() + (image - grey(image).mean()) * (1 + contrast), 0, 1)
    if len(image) != 3:
        return image
    image = np.clip(grey(image) + (image - grey(image)) * (1 + saturation), 0, 1)

    def turned(pixel):
        old, *rest = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((old + hue / 2) % 1, *rest)

    return np.apply_along_axis(turned, 0, image)


@pytest.mark.parametrize("shape", SHAPES)
def test_colours_change_as_by_hand(shape):
    clean, change = images(shape), shares(5, 4)
    clean[:, :, 0] = clean[:, :1, 0]
    expected = [jittered(image.double().numpy(), *row) for image, row in zip(clean, change.tolist(), strict=True)]
    np.testing.assert_allclose(COLOUR.rebuild(clean, change), expected, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_patch_shows_its_content_in_its_square_alone(shape):
    clean, content = images(shape, 1), 1 - images(shape, 1)
    expected = clean.clone()
    expected[:, :, 1:4, 2:5] = content[:, :, 1:4, 2:5]
    rebuilt, sizes = PATCH.apply(clean, torch.cat([torch.tensor([[1.0, 2, 3]]), content.flatten(1)], 1), 3)
    assert rebuilt.equal(expected) and sizes.tolist() == [3]


@pytest.mark.parametrize("threat", [PATCH, SPATIAL, COLOUR], ids=lambda threat: threat.norm)
def test_no_change_keeps_the_image_and_a_row_is_rebuilt_as_it_is_alone(threat):
    clean = images((3, 9, 14), 19)
    rebuilt, sizes = threat.apply(clean, threat.no_change(clean), 1)
    assert rebuilt.allclose(clean, atol=1e-5) and not sizes.any()
    change = shares(*threat.no_change(clean).shape).abs()
    alone = [threat.rebuild(image, row) for image, row in zip(clean.split(1), change.split(1), strict=True)]
    assert threat.rebuild(clean, change).equal(torch.cat(alone))


@pytest.mark.parametrize(
    ("attack", "budget", "parameters", "cause"),
    [
        (Spatial(), 10, [-10, 1, -1], Cause.NONE),
        (Spatial(), 10, [10.1, 0, 0], Cause.OVER_BUDGET),
        (Spatial(), 10, [0, 0, 1.1], Cause.OVER_BUDGET),
        (Spatial(shift=2), 10, [0, 0, 1.1], Cause.NONE),
        (Spatial(shift=0), 10, [0, 0.1, 0], Cause.OVER_BUDGET),
        (Colour(), 0.2, [0.2, -0.2, 0.2, -0.2], Cause.NONE),
        (Colour(), 0.2, [0, 0, 0, -0.21], Cause.OVER_BUDGET),
        (Patch(), 2, [1, 1, 2, *[1] * 100], Cause.NONE),
        (Patch(), 2, [1, 1, 3, *[1] * 100], Cause.OVER_BUDGET),
        (Patch(), 2, [0.5, 1, 2, *[1] * 100], Cause.OVER_BUDGET),
        (Patch(), 2, [1, 1, 2, *[1.5] * 100], Cause.OUT_OF_RANGE),
    ],
)
def test_verification_holds_a_change_to_its_threat(attack, budget, parameters, cause):
    clean = images((1, 10, 10), 1)
    batch = targets_of(clean, torch.zeros(1, dtype=torch.long), clean, norm=attack.kind)
    batch = replace(batch, threat=attack.narrowed(batch.threat))
    model = Classifier(lambda inputs: inputs.new_tensor([0, 1]).expand(len(inputs), 2))
    trials = verify(model, batch, Proposal(clean.new_tensor([parameters]), 1), attack.traits, budget)
    assert trials["cause"].tolist() == [cause]


@pytest.mark.parametrize(
    ("attack", "budget", "message"),
    [
        (Patch(), 2.5, "whole number"),
        (Patch(), 8, "at most 7"),
        (Patch(), math.inf, "whole number"),
        (Spatial(), 181, "180 degrees"),
        (Spatial(), 0, "For shifts alone"),
        (Spatial(shift=7), 10, "out of view"),
        (Colour(), 20, "from 0 to 1"),
    ],
)
def test_a_senseless_budget_is_refused(attack, budget, message):
    with pytest.raises(HarnessError, match=message):
        attack.checked_budget(budget, IMAGES.threat(attack.kind), (1, 12, 7))
