"""What is found out about a user's defence. The oracle is the built-in defence that it copies."""

import io
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from harness import HarnessError
from harness.attacks.gradient.pgd import PGD
from harness.domains.defences import as_step, check_defence
from harness.domains.image.models.defences import defended
from harness.domains.registry import DEFAULT_DOMAIN
from harness.domains.settings import DefenceSettings
from harness.models.classifier import Classifier
from tests.by_hand import IMAGES, mlp
from tests.models.support import dataset_of
from tests.support import assert_same_trials, attacked, broken


def checked(function):
    return check_defence(as_step(function, "mine", DEFAULT_DOMAIN), "mine", DEFAULT_DOMAIN, IMAGES[:8])


def rounded(images):
    return (images * 7).round() / 7


def rounded_in_place(images):
    return images.mul_(7).round_().div_(7)


def rounded_in_numpy(images):
    return np.round(images.numpy() * 7) / 7


def rounded_between_its_ends(images):
    top = images.amax((1, 2, 3), keepdim=True)
    return rounded(images / top) * top


def noisy(images):
    return (images + 0.1 * torch.randn_like(images)).clamp(0, 1)


def compressed(images):
    results = []
    for image in images:
        file = io.BytesIO()
        Image.fromarray((image[0] * 255).round().byte().numpy()).save(file, "JPEG", quality=75)
        results.append(torch.tensor(np.array(Image.open(file)))[None] / 255)
    return torch.stack(results)


def median(images):
    patches = nn.functional.pad(images, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
    return patches.flatten(-2).median(-1).values


def seeds_itself(images):
    torch.manual_seed(0)
    return images * torch.rand(images.shape[1:])


@pytest.mark.parametrize("bpda", [True, False])
@pytest.mark.parametrize(
    ("function", "built_in"),
    [
        (rounded, DefenceSettings(bits=3)),
        (rounded_in_place, DefenceSettings(bits=3)),
        (rounded_in_numpy, DefenceSettings(bits=3)),
        (compressed, DefenceSettings(jpeg=75)),
        (noisy, DefenceSettings(noise=0.1)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_copy_of_a_built_in_defence_gives_the_same_outcomes(function, built_in, bpda):
    plain = Classifier(mlp(), batch_size=16)
    outcomes = [
        attacked(model, PGD(steps=4, eot=2, bpda=bpda), dataset_of().test, [0.1], random=model.random)
        for model in (checked(function).before(plain), defended(plain, built_in))
    ]
    assert_same_trials(*outcomes)
    assert not bpda or 0 < broken(outcomes[0], 0.1).mean() < 1


@pytest.mark.parametrize(
    ("function", "is_random", "has_gradient"),
    [
        (rounded, False, False),
        (rounded_between_its_ends, False, False),
        (torch.sqrt, False, False),
        (median, False, True),
        (nn.Sequential(nn.Dropout(), nn.AvgPool2d(3, 1, 1)), False, True),
        (lambda images: images.flip(3), False, True),
        (lambda images: 1 - images, False, True),
        (seeds_itself, False, True),
        (lambda images: images * np.random.uniform(0.5, 1), True, True),
        (lambda images: images.flip(3) if random.random() < 1e-6 else images, True, True),
        (lambda images: rounded(noisy(images)), True, False),
        (lambda images: random.choice([noisy, compressed])(images), True, False),
    ],
)
def test_randomness_and_gradients_are_found_and_noted(function, is_random, has_gradient):
    found = checked(function)
    assert (found.random, found.has_gradient, found.batch_dependent) == (is_random, has_gradient, False)
    notes = " ".join(found.notes)
    assert ("EOT" in notes, "BPDA" in notes, "repeatable" in notes) == (is_random, not has_gradient, False)


def test_a_true_gradient_is_used():
    network = mlp()
    model = checked(median).before(Classifier(network))
    inputs = IMAGES.clone().requires_grad_()
    (expected,) = torch.autograd.grad(network(median(inputs))[:, 0].sum(), inputs)
    torch.testing.assert_close(model.gradient(IMAGES, torch.zeros(100), lambda logits, _: logits[:, 0]), expected)


def test_a_rare_draw_without_a_gradient_gets_bpda():
    steps = [torch.clone]
    model = checked(lambda images: steps[-1](images)).before(Classifier(lambda images: images.flatten(1)))
    steps.append(torch.Tensor.detach)
    assert model.gradient(IMAGES, torch.zeros(100), lambda logits, _: logits.sum(1)).eq(1).all()


def test_a_generator_of_its_own_and_a_dependence_on_the_batch_are_found():
    generator = np.random.default_rng(0)
    found = checked(lambda images: images * generator.uniform(0.5, 1))
    assert found.random and any("repeatable" in note for note in found.notes)
    assert checked(lambda images: images * images.mean()).batch_dependent


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda images: images[..., :4], "gave 8×1×8×4 for a batch of 8×1×8×8"),
        (lambda images: images * 255, r"from 0 to 255, and images lie in \[0, 1\]"),
        (lambda images: images / images, "NaN"),
        (lambda images: (images, None), "gave a tuple"),
        (lambda images: images.astype(float), r"no attribute 'astype' \(test_defences.py, line"),
    ],
)
def test_a_faulty_defence_is_refused_with_its_cause(function, phrase):
    with pytest.raises(HarnessError, match=phrase):
        checked(function)
