"""PyTensor, the continuation of Theano. It has no layers of its own, so its native defaults are Lasagne's.

It lacks a neural-network convolution too, so that is a matrix product over patches. Features are laid out as
(channel, row, column, sample), which makes each patch a copy of long runs. Graphs run on NumPy: compiling them
takes minutes and a compiler, and leaves the same matrix products.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import torch
from numpy.typing import NDArray
from pytensor.compile.mode import Mode
from pytensor.gradient import disconnected_grad
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from threadpoolctl import ThreadpoolController

from harness.core.model_spec import Recipe
from harness.models.bridge import from_compiled
from harness.models.classifier import Classifier
from harness.training import layers
from harness.training.architectures import Architecture
from harness.training.frameworks.pytensor_ops import CornerCopies, Maximum, Patches, PreciseProduct
from harness.training.weights import Weights, fold_batch_norm, is_statistic, with_kernels

NATIVE_NUMERICS = layers.Numerics(batch_norm_epsilon=1e-4, batch_norm_decay=0.9, adam_epsilon=1e-8)
# Patches of this many samples stay in the cache.
BATCH_SIZE = 64
MOST_POOLED_INPUTS = 8
ADAM_DECAYS = (0.9, 0.999)
MODE = Mode(linker="py", optimizer=RewriteDatabaseQuery(include=["merge", "useless"]))
_threads = ThreadpoolController()


def gpu_count() -> int:
    return 0


def native_weights(architecture: Architecture, seed: int) -> Weights:
    # Lasagne draws Glorot-uniform kernels from NumPy's legacy generator.
    generator = np.random.RandomState(seed)

    def glorot(number: int, shape: tuple[int, ...]) -> NDArray[Any]:
        limit = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
        return generator.uniform(-limit, limit, shape)

    return with_kernels(architecture, glorot)


def classifier(architecture: Architecture, weights: Weights, device: str) -> Classifier:
    architecture, weights = fold_batch_norm(architecture, weights)
    inputs = pt.ftensor4()
    logit_gradient = pt.fmatrix()
    logits = _Graph(architecture, _shared(weights), training=False).logits(inputs)
    gradient = pytensor.grad(None, inputs, known_grads={logits: logit_gradient})
    forward = _compiled([inputs], logits)
    backward = _compiled([inputs, logit_gradient], gradient)
    return Classifier(
        from_compiled(
            lambda batch: torch.tensor(forward(batch.numpy())),
            lambda batch, pulled: torch.tensor(backward(batch.numpy(), pulled.numpy())),
            BATCH_SIZE,
        )
    )


class PyTensorTrainer:
    def __init__(self, architecture: Architecture, weights: Weights, recipe: Recipe, device: str) -> None:
        self._architecture = architecture
        self._weights = _shared(weights)
        inputs = pt.ftensor4()
        labels = pt.lvector()
        lr = pt.fscalar()
        graph = _Graph(architecture, self._weights, training=True)
        logits = graph.logits(inputs)
        loss = _losses(logits, labels).mean()
        learnt = [variable for name, variable in self._weights.items() if not is_statistic(name)]
        updates = graph.updates | _adamw(loss, learnt, lr, recipe.weight_decay, architecture.numerics.adam_epsilon)
        self._changing = list(updates)
        self._step = _compiled([inputs, labels, lr], [loss, logits], updates)

    def step(self, inputs: NDArray[np.float32], labels: NDArray[np.int64], lr: float) -> tuple[float, int]:
        loss, logits = self._step(inputs, labels, np.float32(lr))
        return float(loss), int((logits.argmax(1) == labels).sum())

    def input_gradient(self, inputs: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._gradient(inputs, labels)

    def weights(self) -> Weights:
        return {name: variable.get_value() for name, variable in self._weights.items()}

    def state(self) -> list[NDArray[Any]]:
        return [variable.get_value() for variable in self._changing]

    def restore(self, state: list[NDArray[Any]]) -> None:
        for variable, values in zip(self._changing, state, strict=True):
            variable.set_value(values)

    @cached_property
    def _gradient(self) -> Any:
        inputs = pt.ftensor4()
        labels = pt.lvector()
        logits = _Graph(self._architecture, self._weights, training=False).logits(inputs)
        return _compiled([inputs, labels], pytensor.grad(_losses(logits, labels).sum(), inputs))


trainer = PyTensorTrainer


class _Graph:
    """The graph of one pass. In training, `updates` collects batch norm's new running values."""

    def __init__(self, architecture: Architecture, weights: dict[str, Any], *, training: bool) -> None:
        self._architecture = architecture
        self._weights = weights
        self._training = training
        self._dot: Any = pt.dot if training else PreciseProduct()
        self.updates: dict[Any, Any] = {}

    def logits(self, inputs: Any) -> Any:
        sequence = layers.with_pooled_convs(self._architecture.layers, MOST_POOLED_INPUTS)
        return layers.applied(sequence, inputs.transpose(1, 2, 3, 0), self._layer).T

    def _layer(self, layer: layers.Step, features: Any) -> Any:
        weights = self._weights
        match layer:
            case layers.PooledConv(name, _, outputs, kernel, _, padding):
                copies = CornerCopies()(weights[f"{name}.weight"].transpose(0, 2, 3, 1))
                mixed = self._convolved(features, copies, Patches(kernel + 1, 2, padding))
                corners = mixed.reshape((4, outputs, mixed.shape[1], mixed.shape[2], mixed.shape[3]))
                return self._with_bias(layer, Maximum()(corners))
            case layers.Conv(name, _, _, kernel, stride, padding):
                kernels = weights[f"{name}.weight"].transpose(0, 2, 3, 1)
                return self._with_bias(layer, self._convolved(features, kernels, Patches(kernel, stride, padding)))
            case layers.Dense(name):
                return self._dot(weights[f"{name}.weight"], features) + weights[f"{name}.bias"][:, None]
            case layers.BatchNorm(name):
                return self._normalised(name, features)
            case layers.Relu():
                return features * (disconnected_grad(features) > 0)
            case layers.MaxPool():
                return Maximum()(Patches(2, 2, 0)(features))
            case layers.GlobalAveragePool():
                planes = features.transpose(0, 3, 1, 2).reshape((-1, features.shape[1] * features.shape[2]))
                return self._channel_means(planes).reshape((features.shape[0], -1))
            case layers.Flatten():
                return features.reshape((-1, features.shape[3]))

    def _convolved(self, features: Any, kernels: Any, windows: Patches) -> Any:
        """`kernels` are laid out as (filter, row, column, channel)."""
        patches: Any = windows(features)
        rows = kernels.reshape((kernels.shape[0], -1))
        mixed = self._dot(rows, patches.reshape((rows.shape[1], -1)))
        return mixed.reshape((rows.shape[0], patches.shape[2], patches.shape[3], patches.shape[4]))

    def _with_bias(self, layer: layers.Conv, features: Any) -> Any:
        if not layer.bias:
            return features
        rows = features.reshape((layer.outputs, -1)) + self._weights[f"{layer.name}.bias"][:, None]
        return rows.reshape(features.shape, ndim=4)

    def _channel_means(self, features: Any) -> Any:
        """Average by a matrix product. On NumPy, the gradient of PyTensor's sum loops over the elements in Python."""
        rows = features.reshape((features.shape[0], -1))
        return self._dot(rows, pt.alloc(1 / rows.shape[1].astype("float32"), rows.shape[1], 1))[:, 0]

    def _normalised(self, name: str, features: Any) -> Any:
        numerics = self._architecture.numerics
        running = [self._weights[f"{name}.running_{part}"] for part in ("mean", "var")]
        mean, variance = running
        if self._training:
            mean = self._channel_means(features)
            variance = self._channel_means(pt.square(features - mean[:, None, None, None]))
            for kept, seen in zip(running, (mean, variance), strict=True):
                self.updates[kept] = seen + np.float32(numerics.batch_norm_decay) * (kept - seen)
        scale = self._weights[f"{name}.weight"] / pt.sqrt(variance + np.float32(numerics.batch_norm_epsilon))
        shift = self._weights[f"{name}.bias"] - mean * scale
        return features * scale[:, None, None, None] + shift[:, None, None, None]


def _losses(logits: Any, labels: Any) -> Any:
    return -pt.special.log_softmax(logits, axis=1)[pt.arange(labels.shape[0]), labels]


def _adamw(loss: Any, learnt: list[Any], lr: Any, weight_decay: float, epsilon: float) -> dict[Any, Any]:
    steps = pytensor.shared(np.float64(0))
    updates = {steps: steps + 1}
    gradients: Any = pytensor.grad(loss, learnt)
    for variable, gradient in zip(learnt, gradients, strict=True):
        moments = []
        for decay, observed in zip(ADAM_DECAYS, (gradient, gradient * gradient), strict=True):
            moment = pytensor.shared(np.zeros_like(variable.get_value()))
            updates[moment] = moment + np.float32(1 - decay) * (observed - moment)
            moments.append(updates[moment] / (1 - decay ** updates[steps]).astype("float32"))
        direction = moments[0] / (pt.sqrt(moments[1]) + np.float32(epsilon))
        updates[variable] = variable - lr * (direction + np.float32(weight_decay) * variable)
    return updates


def _shared(weights: Weights) -> dict[str, Any]:
    return {name: pytensor.shared(values, name) for name, values in weights.items()}


def _compiled(inputs: list[Any], outputs: Any, updates: dict[Any, Any] | None = None) -> Any:
    function = pytensor.function(inputs, outputs, mode=MODE, updates=updates)

    def call(*arrays: Any) -> Any:
        # These products are too small for threads to pay, and one thread rounds alike however many cores there are.
        with _threads.limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            return function(*arrays)

    return call
