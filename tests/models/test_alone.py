"""A sample scores in a batch as it does alone. The oracle is the plain model, called on one sample at a time."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness import HarnessError
from harness.models.alone import ALONE_NOTE
from tests.by_hand import IMAGES, LABELS, Then, assert_matches, evaluate, fgsm, mlp
from tests.models.support import adapted


def each_alone(model):
    return lambda images: torch.cat([model(image[None]) for image in images])


def quantised():
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(mlp(), {nn.Linear})


DEPENDENT = {
    "centred": lambda: Then(mlp(), lambda z: z - z.mean(0) / 4),
    "scaled by the largest": lambda: Then(mlp(), lambda z: 20 * z / z.abs().max()),
    "dynamic int8": quantised,
    "sorted by the top score": lambda: Then(mlp(), lambda z: z[z.amax(1).argsort()]),
    "only large batches": lambda: Then(mlp(), lambda z: torch.cat(z.split(32)[::-1])),
}


@pytest.mark.parametrize("batch_size", [None, 64])
@pytest.mark.parametrize("kind", DEPENDENT)
def test_logits_are_those_of_each_sample_alone(kind, batch_size):
    model = DEPENDENT[kind]()
    classifier = adapted(model, batch_size).classifier.limited_to(batch_size)
    with torch.no_grad():
        assert not torch.allclose(model(IMAGES), each_alone(model)(IMAGES), atol=1e-3)
        torch.testing.assert_close(classifier.logits(IMAGES), each_alone(model)(IMAGES))


def test_an_attack_gets_each_samples_own_gradient():
    model = Then(mlp(), lambda z: z - z.mean(0) / 2)
    result = evaluate(model)
    assert_matches(result, fgsm(each_alone(model)))
    assert ALONE_NOTE in result.notes and not result.warnings


def test_a_defence_that_depends_on_its_batch_gets_one_sample_at_a_time():
    def brighten(images):
        return (images * 0.3 / images.mean()).clamp(0, 1)

    network = mlp()
    assert_matches(evaluate(network, defence=brighten), fgsm(lambda images: network(each_alone(brighten)(images))))


def test_a_function_that_pads_texts_to_the_longest_is_asked_for_each_alone():
    def share_of_marks(texts):
        return np.array([text.count("!") for text in texts]) / max(map(len, texts)) * 20 - 1

    texts = ["hi!" + " there" * (index % 7) for index in range(40)]
    labels = [int(share_of_marks([text])[0] > 0) for text in texts]
    result = harness.evaluate(
        share_of_marks, texts, labels, attack="characters:queries=2", data_settings={"encoder": "none"}
    )
    assert result.clean_accuracy == 1


@pytest.mark.parametrize(
    "head",
    [lambda z: z * (1 + len(z) % 5 / 500), lambda z: z.squeeze().softmax(1)],
    ids=["rounds by the batch's size", "fails on one sample"],
)
def test_a_model_that_ignores_the_other_samples_keeps_its_batches(head):
    sizes = []
    classifier = adapted(Then(mlp(), lambda z: sizes.append(len(z)) or head(z))).classifier
    classifier.logits(IMAGES[:96])
    sizes.clear()
    classifier.logits(IMAGES[:96])
    assert sizes == [96]


def test_a_model_that_needs_the_statistics_of_a_batch_is_refused():
    with pytest.raises(HarnessError, match=r"depends on the others in the batch.*fails on one sample"):
        evaluate(Then(mlp(), lambda z: nn.functional.batch_norm(z, None, None, training=True)))


def test_a_function_that_drops_rows_is_refused_with_the_fix():
    model = Then(mlp(), lambda z: z[:16])
    with pytest.raises(HarnessError, match=r"returns 16 rows.*batch_size"):
        evaluate(model)
    assert evaluate(model, batch_size=16).clean_accuracy == pytest.approx(
        (model.network(IMAGES).argmax(1) == LABELS).float().mean()
    )
