"""TensorFlow, with Keras layers."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness.core.model_spec import Recipe
from harness.models.bridge import attack_device
from harness.models.classifier import DEFAULT_BATCH_SIZE, Classifier
from harness.models.devices import gpu_batch_size
from harness.models.seeding import seeded
from harness.models.tensorflow import GPUS, bridged, keras, placed_on, tf
from harness.models.twin.tiled_gradient import TILE, tiled_gradient_kernel
from harness.training import layers
from harness.training.architectures import Architecture
from harness.training.weights import Weights, for_inference, weight_shapes

# By number of axes: the transposition from the shared weight layout to Keras's.
_TO_KERAS = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}
# Each call into TensorFlow has a fixed cost that small grey images do not repay in a default batch.
GREY_BATCH_SIZE = 512
NATIVE_NUMERICS = layers.Numerics(batch_norm_epsilon=1e-3, batch_norm_decay=0.99, adam_epsilon=1e-7)


def gpu_count() -> int:
    return len(GPUS)


def native_weights(architecture: Architecture, seed: int) -> Weights:
    with placed_on("cuda:0" if GPUS else "cpu"), seeded(seed, torch.device("cpu")):
        keras.utils.set_random_seed(seed)
        return _weights_of(architecture, _untrained(architecture))


def build(architecture: Architecture, weights: Weights) -> Any:
    """A Keras model on NHWC inputs."""
    model = _untrained(architecture)
    for name, variable in _variables(architecture, model).items():
        variable.assign(weights[name].transpose(_TO_KERAS[weights[name].ndim]))
    return model


def classifier(architecture: Architecture, weights: Weights, device: str) -> Classifier:
    rest, weights = for_inference(architecture, weights)
    first_layer, rest = _grey_convolution(rest, weights) if device == "cpu" else (tf.identity, rest)
    with placed_on(device):
        model = build(rest, weights)
    groups = (model.trainable_variables, model.non_trainable_variables)
    values = [[variable.numpy() for variable in group] for group in groups]

    def logits_of(inputs: Any) -> Any:
        # As constants the weights get no gradient, which would be computed and thrown away.
        trainable, others = ([tf.constant(value) for value in group] for group in values)
        return model.stateless_call(trainable, others, first_layer(tf.transpose(inputs, (0, 2, 3, 1))))[0]

    signature = tf.TensorSpec((None, *architecture.input_shape))
    graph = tf.function(logits_of, autograph=False).get_concrete_function(signature)
    batch_size = DEFAULT_BATCH_SIZE if first_layer is tf.identity else GREY_BATCH_SIZE
    if device != "cpu":
        batch_size = gpu_batch_size(math.prod(architecture.input_shape))
    return Classifier(bridged(graph, device), attack_device(device), batch_size, has_own_threads=True)


class TensorFlowTrainer:
    def __init__(self, architecture: Architecture, weights: Weights, recipe: Recipe, device: str) -> None:
        self._architecture = architecture
        self._device = device
        with placed_on(device):
            self._model = build(architecture, weights)
            epsilon = architecture.numerics.adam_epsilon
            self._optimizer = keras.optimizers.AdamW(epsilon=epsilon, weight_decay=recipe.weight_decay)
            self._optimizer.build(self._model.trainable_variables)
        signature = [
            tf.TensorSpec((None, *architecture.input_shape)),
            tf.TensorSpec((None,), tf.int64),
            tf.TensorSpec(()),
        ]
        self._compiled_step = tf.function(self._step, input_signature=signature, autograph=False)
        self._compiled_gradient = tf.function(self._gradient, input_signature=signature[:2], autograph=False)

    def step(self, inputs: NDArray[np.float32], labels: NDArray[np.int64], lr: float) -> tuple[float, int]:
        with placed_on(self._device):
            loss, correct = self._compiled_step(inputs, labels, np.float32(lr))
        return float(loss), int(correct)

    def input_gradient(self, inputs: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        with placed_on(self._device):
            return self._compiled_gradient(inputs, labels).numpy()

    def weights(self) -> Weights:
        return _weights_of(self._architecture, self._model)

    def state(self) -> list[NDArray[Any]]:
        return [variable.numpy() for variable in (*self._model.weights, *self._optimizer.variables)]

    def restore(self, state: list[NDArray[Any]]) -> None:
        for variable, values in zip((*self._model.weights, *self._optimizer.variables), state, strict=True):
            variable.assign(values)

    def _gradient(self, inputs: Any, labels: Any) -> Any:
        logits = self._model(tf.transpose(inputs, (0, 2, 3, 1)), training=False)
        return tf.gradients(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), inputs)[0]

    def _step(self, inputs: Any, labels: Any, lr: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            logits = self._model(tf.transpose(inputs, (0, 2, 3, 1)), training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        variables = self._model.trainable_variables
        self._optimizer.learning_rate = lr
        self._optimizer.apply(tape.gradient(loss, variables), variables)
        return loss, tf.math.count_nonzero(tf.argmax(logits, 1) == labels)


trainer = TensorFlowTrainer


def _grey_convolution(architecture: Architecture, weights: Weights) -> tuple[Any, Architecture]:
    """The first layer with the gradient of `models.twin.tiled_gradient` where that applies, and the layers left."""
    layer = architecture.layers[0]
    (channels, height, width) = architecture.input_shape
    if not (isinstance(layer, layers.Conv) and layer.bias and channels == 1 and layer.stride == 1):
        return tf.identity, architecture
    if height % TILE or width % TILE:
        return tf.identity, architecture
    weight = weights[f"{layer.name}.weight"]
    kernel = weight.transpose(_TO_KERAS[4])
    tiled = tiled_gradient_kernel(weight).transpose(_TO_KERAS[4])

    def padded(margin: int) -> list[list[int]]:
        return [[0, 0], [margin, margin], [margin, margin], [0, 0]]

    def convolution(inputs: Any) -> tuple[Any, Any]:
        def backward(gradient: Any) -> Any:
            tiles = tf.nn.conv2d(gradient, tiled, TILE, padded(layer.kernel - 1 - layer.padding))
            return tf.nn.depth_to_space(tiles, TILE)

        outputs = tf.nn.conv2d(inputs, kernel, 1, padded(layer.padding))
        return tf.nn.bias_add(outputs, weights[f"{layer.name}.bias"]), backward

    shrink = layer.kernel - 1 - 2 * layer.padding
    rest = replace(
        architecture, input_shape=(layer.outputs, height - shrink, width - shrink), layers=architecture.layers[1:]
    )
    return tf.custom_gradient(convolution), rest


def _untrained(architecture: Architecture) -> Any:
    channels, height, width = architecture.input_shape
    inputs = keras.Input((height, width, channels))
    return keras.Model(inputs, layers.applied(architecture.layers, inputs, partial(_layer, architecture.numerics)))


def _layer(numerics: layers.Numerics, layer: layers.Step, features: Any) -> Any:
    match layer:
        case layers.Conv(name, _, outputs, kernel, stride, padding, bias):
            # With a stride, "same" pads one side only, and the description pads both.
            same = stride == 1 and 2 * padding + 1 == kernel
            if padding and not same:
                features = keras.layers.ZeroPadding2D(padding)(features)
            mode = "same" if same else "valid"
            return keras.layers.Conv2D(outputs, kernel, stride, mode, use_bias=bias, name=name)(features)
        case layers.Dense(name, _, outputs):
            return keras.layers.Dense(outputs, name=name)(features)
        case layers.BatchNorm(name, _):
            return keras.layers.BatchNormalization(
                momentum=numerics.batch_norm_decay, epsilon=numerics.batch_norm_epsilon, name=name
            )(features)
        case layers.Relu():
            return keras.layers.ReLU()(features)
        case layers.MaxPool():
            return keras.layers.MaxPool2D(2)(features)
        case layers.GlobalAveragePool():
            return keras.layers.GlobalAveragePooling2D()(features)
        case layers.Flatten():
            return keras.layers.Flatten()(keras.layers.Permute((3, 1, 2))(features))


def _weights_of(architecture: Architecture, model: Any) -> Weights:
    return {
        name: variable.numpy().transpose(np.argsort(_TO_KERAS[variable.ndim])).copy()
        for name, variable in _variables(architecture, model).items()
    }


def _variables(architecture: Architecture, model: Any) -> dict[str, Any]:
    return {
        f"{layer.name}.{part}": variable
        for layer in layers.weighted_layers(architecture.layers)
        for part, variable in zip(weight_shapes(layer), model.get_layer(layer.name).weights, strict=True)
    }
