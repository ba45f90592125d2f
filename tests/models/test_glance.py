"""For one step on a few images the checks on a model are brief, and still find what is not rare."""

import numpy as np
import pytest
import torch
from torch import nn

from harness import HarnessError
from harness.core.behaviour import BRIEF_NOTE
from harness.domains.registry import DEFAULT_DOMAIN
from harness.models.alone import ALONE_NOTE
from harness.protocol.clean import clean_predictions
from harness.store.records.models import all_models
from tests.by_hand import IMAGES, LABELS, TRAIN_IMAGES, TRAIN_LABELS, Then, assert_matches, evaluate, fgsm, mlp
from tests.models.support import adapted, dataset_of

FEW = IMAGES[:8], LABELS[:8]


def before(function, network=None):
    return Then(Then(nn.Identity(), function), network or mlp())


class Counted(nn.Module):
    """A model of 1,000 classes on images so large that a batch holds eight. Its identity leaves the count out."""

    rows = 0

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(432, 1000)).eval()

    def forward(self, images):
        Counted.rows += len(images)
        return 40 * self.network(images - 0.5)


def photos(count):
    coarse = torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(count))
    return nn.functional.interpolate(coarse, 96)


def passes_of(model, images, labels, **options):
    Counted.rows = 0
    result = evaluate(model, images, labels, eps=0.004, model_settings={"version": "1"}, **options)
    return Counted.rows, result


@pytest.mark.parametrize("count", [8, 20, 64])
def test_one_step_takes_at_most_six_passes_an_image(count):
    model, images = Counted(), photos(count)
    labels = model(images).argmax(1)
    passes, result = passes_of(model, images, labels)
    assert passes <= 6 * count
    assert_matches(result, fgsm(model, images, labels, 0.004))


def test_other_settings_are_given_up_after_a_few_of_a_fair_models_mistakes():
    model, images = Counted(), photos(20)
    labels = model(images).argmax(1)
    labels[:7] = 0
    passes, result = passes_of(model, images, labels)
    assert result.clean_accuracy == 0.65 and passes <= 7 * 20


def test_a_stored_model_is_not_checked_in_full_again(memory):
    model, images = Counted(), photos(64)
    labels = model(images).argmax(1)
    passes_of(model, images, labels, store=memory, samples=1)
    passes, _ = passes_of(model, images, labels, store=memory, samples=1, attack="fgsm:targeted=true")
    # The first block of 25 fills four tiles.
    assert passes <= 3 * 32 + 16


def with_own_generator():
    generator = torch.Generator().manual_seed(0)
    return lambda images: images + 0.01 * torch.randn(images.shape, generator=generator)


RANDOM = {
    "dropout": lambda: before(lambda images: nn.functional.dropout(images, 0.1)),
    "half of the calls": lambda: before(lambda images: images.flip(3) if torch.rand(()) < 0.5 else images),
    "its own generator": lambda: before(with_own_generator()),
    "a masked class": lambda: nn.Sequential(
        Then(mlp(), lambda z: z + torch.randn_like(z)), nn.ConstantPad1d((0, 1), -1e9)
    ),
}


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_model_is_found(kind):
    assert adapted(RANDOM[kind](), dataset=dataset_of(*FEW), briefly=True).behaviour.random


DEPENDENT = {
    "centred": lambda: Then(mlp(), lambda z: z - z.mean(0) / 4),
    "scaled by the largest": lambda: Then(mlp(), lambda z: 20 * z / z.abs().max()),
    "brightened": lambda: before(lambda images: images / images.max()),
    "dynamic int8": lambda: torch.ao.quantization.quantize_dynamic(mlp(), {nn.Linear}),
    "sorted by the top score": lambda: Then(mlp(), lambda z: z[z.amax(1).argsort()]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", DEPENDENT)
def test_a_model_that_depends_on_its_batch_is_found(kind):
    assert ALONE_NOTE in adapted(DEPENDENT[kind](), dataset=dataset_of(*FEW), briefly=True).behaviour.notes


@pytest.mark.parametrize(
    "head",
    [
        lambda z: z,
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: z.sigmoid(),
        lambda z: (z / 40).tanh(),
        lambda z: z / 100,
        lambda z: (z.softmax(1) + (2 * z).softmax(1)) / 2,
        lambda z: ((z / 6).sigmoid() + (z / 6).sigmoid()) / 2,
        lambda z: z[:, 0] - z[:, 1],
        lambda z: (z[:, 0] - z[:, 1]).sigmoid(),
        lambda z: z.squeeze().softmax(1),
        lambda z: z.detach(),
        lambda z: z.argmax(1),
    ],
)
def test_outputs_are_read_as_on_many_images(head):
    few, many = adapted(Then(mlp(), head), dataset=dataset_of(*FEW), briefly=True), adapted(Then(mlp(), head))
    but = {"outputs", "notes"}
    assert few.behaviour.model_dump(exclude=but) == many.behaviour.model_dump(exclude=but)
    assert tuple(note for note in few.behaviour.notes if note != BRIEF_NOTE) == many.behaviour.notes
    assert torch.equal(few.classifier.logits(IMAGES)[:, :8], many.classifier.logits(IMAGES)[:, :8])


@pytest.mark.parametrize("head", [lambda z: z, lambda z: z.softmax(1)])
def test_a_model_may_turn_gradients_on_for_itself(head):
    model = Then(mlp(), head)
    model.forward = torch.enable_grad()(model.forward)
    assert_matches(evaluate(model), fgsm(mlp()))


def test_the_clean_predictions_that_a_glance_leaves_are_the_models_own():
    model = Then(mlp(), lambda z: z.softmax(1))
    dataset = dataset_of(IMAGES[:20], LABELS[:20])
    classifier = adapted(model, dataset=dataset, briefly=True).classifier
    clean = clean_predictions(DEFAULT_DOMAIN, classifier, dataset.test, np.arange(20))
    confidence, prediction = model(IMAGES[:20]).detach().max(1)
    assert clean["id"].tolist() == list(range(20)) and clean["prediction"].tolist() == prediction.tolist()
    np.testing.assert_allclose(clean["confidence"], confidence, rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "is_false"),
    [
        (mlp, False),
        (lambda: Then(mlp(), lambda z: z.half().float()), False),
        (lambda: before(lambda x: x + ((x * 255).round() / 255 - x).detach()), False),
        (lambda: before(lambda x: (x * 255).round() / 255), True),
        (lambda: before(lambda x: (x + x.detach()) / 2), True),
        (lambda: before(lambda x: 2 * x.detach() - x), True),
    ],
)
def test_a_false_gradient_is_found(memory, make, is_false):
    evaluate(make(), *FEW, store=memory)
    (stored,) = all_models(memory)
    assert (stored.facts["gradient_error"] > 0.3) == is_false


@pytest.mark.parametrize("count", [8, 100])
@pytest.mark.parametrize("is_rough", [False, True])
def test_a_true_gradient_that_leads_nowhere_is_found(memory, is_rough, count):
    def lead(images):
        """Bright images, and so the starts of unbounded PGD, are of class 1. The ripple hides the way out."""
        pixels = images + is_rough * (1000 * images + 1).sin() / 10
        return 10 * (pixels.mean((1, 2, 3)) - 0.28)

    model = Then(Then(nn.Identity(), lead), lambda z: torch.stack([-z, z], 1))
    evaluate(model, IMAGES[:count], model(IMAGES[:count]).argmax(1), store=memory, eps=0.001)
    (stored,) = all_models(memory)
    assert (stored.facts["unbounded_survival"] > 0.1) == is_rough and stored.facts["gradient_error"] < 0.3


@pytest.mark.parametrize(("scale", "share"), [(1, 0), (1e4, 1)])
def test_saturation_and_latency_are_stored(memory, scale, share):
    evaluate(Then(mlp(), lambda z: scale * z), *FEW, store=memory)
    (stored,) = all_models(memory)
    assert stored.facts["saturated_share"] == share and stored.facts["latency_ms"] > 0


def test_a_better_setting_is_still_found_for_a_model_that_gets_some_right_without_it():
    images, labels = TRAIN_IMAGES[:40], TRAIN_LABELS[:40]
    model = before(lambda x: (x + 1) / 2)
    with pytest.raises(HarnessError, match=r"model\.range=\[-1,1\] it gets (9|10)"):
        evaluate(model, images, labels)


def test_a_model_has_one_name_on_few_images_and_on_many():
    model = Then(mlp(), lambda z: z.softmax(1))
    assert evaluate(model, *FEW).name == evaluate(model).name
