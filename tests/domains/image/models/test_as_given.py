"""A model gets the values that the user's own call would give it. The oracle is that call."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from harness import HarnessError
from harness.domains.image.models.hugging_face import load_hugging_face
from harness.domains.settings import ModelSettings
from harness.models.loaders.torch_modules import from_module
from harness.runner.models.diagnosis import require_fit
from harness.runner.models.loading import adapt_to
from tests.by_hand import TRAIN_IMAGES, TRAIN_LABELS, evaluate, mlp
from tests.domains.image.support import opened
from tests.models.support import dataset_of

BYTES, DIGITS = (TRAIN_IMAGES[-300:].numpy() * 255).round().astype(np.uint8), TRAIN_LABELS[-300:].numpy()
QUICK = {"attack": "square:queries=2", "samples": 300}


def test_a_model_that_does_better_on_the_users_own_scale_is_asked_about():
    network = mlp()

    def model(images):
        """It takes 0-255, and makes do with [0, 1] but for the nines."""
        peaks = images.max((1, 2, 3), keepdims=True).clip(1e-3)
        return network(torch.tensor(images / peaks)) - 20 * torch.eye(10)[9] * torch.tensor(peaks <= 1).view(-1, 1)

    with pytest.raises(HarnessError, match=r"on the values that you gave.*model\.range=\[0,255\]"):
        evaluate(model, BYTES, DIGITS, **QUICK)
    expected = (model(BYTES.astype(np.float32)).argmax(1).numpy() == DIGITS).mean()
    assert evaluate(model, BYTES, DIGITS, model_settings={"range": 255}, **QUICK).clean_accuracy == expected
    assert evaluate(model, BYTES, DIGITS, model_settings={"range": 1}, **QUICK).clean_accuracy < expected


def test_bytes_still_suit_a_model_of_the_unit_range():
    network = mlp()
    expected = (network(torch.tensor(BYTES) / 255).argmax(1).numpy() == DIGITS).mean()
    assert evaluate(network, BYTES, DIGITS, **QUICK).clean_accuracy == pytest.approx(expected)


def test_a_fourth_band_that_a_function_would_use_is_kept():
    images = np.random.default_rng(0).random((40, 4, 8, 8), np.float32)

    def last_band(batch):
        return batch[:, -1].mean((1, 2))

    assert evaluate(last_band, images, last_band(images) > 0.5, **QUICK).clean_accuracy == 1


@pytest.mark.parametrize("resize", [None, 40])
def test_a_processor_crops_images_of_its_size_unless_the_reader_has(resize):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], embedding_size=8)
    module = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.5)
    module.save_pretrained("model")
    processor.save_pretrained("model")
    for label in "01":
        Path("images", label).mkdir(parents=True)
        Image.radial_gradient("L").resize((32, 32)).convert("RGB").save(f"images/{label}/a.png")
    dataset = opened("images", size=32, resize=resize, channels=3)
    batch = torch.from_numpy(dataset.test.inputs(np.array([0])))
    network, seen = load_hugging_face(Path("model"), "cpu"), []
    classifier = adapt_to(dataset, network, ModelSettings(), None).classifier
    network.model.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0][0]))
    classifier.logits(batch)
    image = Image.fromarray((255 * batch[0]).round().byte().permute(1, 2, 0).numpy())
    expected = processor(image, do_resize=not resize, return_tensors="pt")["pixel_values"][0]
    torch.testing.assert_close(seen[0], expected, atol=0.04, rtol=0)


def test_outputs_that_are_named_by_other_numbers_than_their_positions_are_refused():
    network = replace(from_module(mlp(), None), class_names=tuple("1023456789"))
    dataset = dataset_of()
    found = adapt_to(dataset, network, ModelSettings(), None)
    with pytest.raises(HarnessError, match=r"another order.*dataset\.classes=\[1,0,2"):
        require_fit("net", found.classifier, found.behaviour, dataset, 0, (network, ModelSettings()))
