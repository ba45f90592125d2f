import numpy as np
import pytest
import torch

from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from tests.support import attacked, broken, matrix, tensors


def single_pixel_hits(model, image, label):
    """Per position, whether black or white there fools the model."""
    channels, height, width = image.shape
    hits = torch.zeros(height * width, dtype=torch.bool)
    for value in (0, 1):
        candidates = torch.where(torch.eye(height * width).bool()[:, None], value, image.flatten(1))
        hits |= model.logits(candidates.view(-1, channels, height, width)).argmax(1) != label
    return hits


@pytest.mark.parametrize("count", matrix([20, 100], quick=[20]))
def test_single_pixel_equals_brute_force(model, digits, count):
    outcomes = attacked(model, SinglePixel(), digits.test, [1.0], samples=count, repeats=3)
    samples = zip(*tensors(digits.test, outcomes.samples["id"][outcomes.correct]), strict=True)
    expected = [bool(single_pixel_hits(model, *sample).any()) for sample in samples]
    assert 0 < sum(expected) < len(expected)
    assert broken(outcomes, 1.0, 3).tolist() == [expected] * 3


def test_single_pixel_on_colour_images_succeeds_as_often_as_a_random_draw_should():
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(3 * 6 * 6, 4, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(0, 256, (25, 3, 6, 6), generator=generator, dtype=torch.uint8)
    split = ImageSplit(pixels.numpy(), model.logits(pixels / 255).argmax(1).numpy())
    outcomes = attacked(model, SinglePixel(positions=1), split, [1.0], repeats=200)
    samples = zip(*tensors(split, outcomes.samples["id"]), strict=True)
    chances = np.array([single_pixel_hits(model, *sample).float().mean() for sample in samples])
    assert chances.max() > 0.2
    assert (np.abs(broken(outcomes, 1.0, 200).mean(0) - chances) <= 4 * np.sqrt(chances * (1 - chances) / 200)).all()


def test_single_pixel_classifies_a_candidate_once_for_all_repeats(model, digits):
    cost = {}
    for repeats in (1, 10):
        sizes = []
        counted = Classifier(lambda inputs, sizes=sizes: sizes.append(len(inputs)) or model.function(inputs))
        attacked(counted, SinglePixel(), digits.test, [1.0], repeats=repeats)
        cost[repeats] = sum(sizes)
    assert 784 * 20 < cost[10] < 1.05 * cost[1] < 25 * 784 * 2 * 0.7
