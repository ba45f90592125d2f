"""Images that are labelled with a model's own names for its classes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import harness

transformers = pytest.importorskip("transformers")
# Not in sorted order.
NAMES = ("Dog", "Cat", "Bird")


@pytest.fixture
def photos():
    """Each lies in the folder of the class that the plain model gives it. Returns their pixels and names."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate(NAMES)))
    model = transformers.ResNetForImageClassification(config).eval()
    pixels = np.random.default_rng(0).integers(0, 256, (12, 1, 1, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    batch = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        model.classifier[1].bias -= model(batch).logits.mean(0)
        names = [NAMES[label].lower() for label in model(batch).logits.argmax(1)]
    model.save_pretrained("model")
    for number, (image, name) in enumerate(zip(pixels, names, strict=True)):
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{name}/{number}.png")
    assert len(set(names)) > 1
    return pixels, names


def test_names_follow_the_order_of_the_models_outputs(photos):
    for data in (["photos"], photos):
        assert harness.evaluate("model", *data, attack="fgsm", eps=0.01, repeats=1).clean_accuracy == 1


def test_names_that_the_model_lacks_need_an_order(photos):
    pixels, names = photos
    with pytest.raises(harness.HarnessError, match=r"dataset\.classes=sorted.*calls them Dog, Cat, Bird"):
        harness.evaluate("model", pixels, [f"a {name}" for name in names], attack="fgsm", eps=0.01)
