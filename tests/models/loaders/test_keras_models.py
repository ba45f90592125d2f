"""Keras models of both major versions, against their own outputs and TensorFlow's own gradient."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import HarnessError
from harness.attacks.gradients import log_odds_loss
from harness.protocol.goal import Misclassify
from harness.training.frameworks.tensorflow import keras, tf
from tests.by_hand import IMAGES, LABELS
from tests.models.support import loaded
from tests.support import matrix

CHANNELS_LAST = IMAGES.permute(0, 2, 3, 1).numpy()


def assert_same_model(path, model, inputs=CHANNELS_LAST, **settings):
    """`model` returns probabilities."""
    classifier = loaded(Path(path), **settings).classifier
    source = tf.constant(inputs)
    with tf.GradientTape() as tape:
        tape.watch(source)
        probabilities = model(source, training=False)
        own = tf.gather(probabilities, LABELS.numpy(), batch_dims=1)
        loss = tf.math.log(1 - own) - tf.math.log(own)
    logits, gradient = classifier.logits_and_gradient(IMAGES, Misclassify(LABELS), log_odds_loss)
    np.testing.assert_allclose(logits.softmax(1), probabilities, atol=1e-5)
    expected = tape.gradient(loss, source).numpy().reshape(IMAGES.shape)
    np.testing.assert_allclose(gradient, expected, atol=1e-3 * np.abs(expected).max())
    assert torch.any(gradient != 0)


@pytest.mark.parametrize("kind", matrix(["LSTM", "GRU"], quick=["LSTM"]))
def test_recurrent_layers_have_gradients(kind):
    keras.utils.set_random_seed(0)
    recurrent = getattr(keras.layers, kind)(4)
    layer = keras.layers.Bidirectional(recurrent) if kind == "GRU" else recurrent
    model = keras.Sequential([keras.Input((8, 8)), layer, keras.layers.Dense(10, "softmax")])
    path = "rows.keras" if kind == "LSTM" else "exported"
    model.save(path) if kind == "LSTM" else model.export(path, verbose=False)
    assert_same_model(path, model, CHANNELS_LAST[..., 0])


def test_an_average_of_softmaxes_is_not_its_last_member():
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 1))
    members = [keras.layers.Dense(10, "softmax")(keras.layers.Flatten()(images)) for _ in range(2)]
    model = keras.Model(images, keras.layers.Average()(members))
    model.save("vote.keras")
    assert_same_model("vote.keras", model)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_files_of_keras_2_give_the_numbers_of_keras_2(suffix):
    """Keras 3 refuses the first four of these parts, and defines the hard sigmoid differently."""
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    layers, images = tf_keras.layers, tf_keras.Input((8, 8, 1))
    nested = tf_keras.Sequential([layers.DepthwiseConv2D(3), layers.SeparableConv2D(4, 3, activation="hard_sigmoid")])
    model = tf_keras.Model(images, layers.Dense(10, "softmax")(layers.Flatten()(nested(images / 0.25))))
    with warnings.catch_warnings(action="ignore"):
        model.save(f"old.{suffix}")
    assert_same_model(f"old.{suffix}", model)


def test_a_lambda_layer_of_keras_2_needs_trust():
    import tf_keras

    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [tf_keras.Input((8, 8, 1)), layers.Lambda(lambda x: 2 * x), layers.Flatten(), layers.Dense(10, "softmax")]
    )
    with warnings.catch_warnings(action="ignore"):
        model.save("old.h5")
    with pytest.raises(HarnessError, match="trust=true"):
        loaded(Path("old.h5"))
    assert_same_model("old.h5", model, trust=True)
