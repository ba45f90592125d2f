"""Keras's layers as networks. The model's own outputs are the oracle."""

import pytest
import torch

from harness.attacks.proofs.reading.classifiers import read_classifier
from tests.models.support import adapted, dataset_of

pytestmark = pytest.mark.integration
IMAGES = torch.rand(8, 3, 7, 6, generator=torch.Generator().manual_seed(0))
STEPS = {
    "dilated depthwise": lambda keras, x: keras.layers.DepthwiseConv2D(2, 1, "same", 2, dilation_rate=2)(x),
    "dilated separable": lambda keras, x: keras.layers.SeparableConv2D(2, 2, dilation_rate=(3, 2))(x),
    "dilated in one dimension": lambda keras, x: keras.layers.Conv1D(2, 2, 1, "causal", dilation_rate=2)(x[:, 1]),
    "cropped": lambda keras, x: keras.layers.Cropping2D([(1, 2), (0, 1)])(x)[:, ::-2],
    "mirrored": lambda keras, x: keras.ops.pad(keras.ops.flip(x, [1]), [(0, 0), (1, 2), (2, 0), (0, 0)], "reflect"),
    "minimum": lambda keras, x: keras.ops.min(x, (1, 2)),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_network_computes_what_keras_does(name):
    from harness.models.tensorflow import keras

    keras.utils.set_random_seed(0)
    images = keras.Input((7, 6, 3))
    model = keras.Model(images, keras.layers.Dense(4)(keras.layers.Flatten()(STEPS[name](keras, images))))
    classifier = adapted(model, dataset=dataset_of(IMAGES, torch.arange(8) % 4), returns="logits").classifier
    expected = torch.from_numpy(model(IMAGES.permute(0, 2, 3, 1).numpy()).numpy())
    torch.testing.assert_close(read_classifier(classifier, IMAGES[:1]).network(IMAGES).float(), expected)
