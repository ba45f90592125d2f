"""JAX, with Optax. JAX has no layers of its own, so its native defaults are those of Flax."""

import logging
import os
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.model_spec import Recipe
from harness.models.bridge import attack_device, from_compiled
from harness.models.classifier import DEFAULT_BATCH_SIZE, Classifier
from harness.training import layers
from harness.training.architectures import Architecture
from harness.training.weights import Weights, fold_batch_norm, is_statistic, with_kernels

NATIVE_NUMERICS = layers.Numerics(batch_norm_epsilon=1e-5, batch_norm_decay=0.99, adam_epsilon=1e-8)
# XLA compiles once per batch size, so there is one. This one fills Eigen's tiles, which rounds every sample alike.
CPU_BATCH_SIZE = 48
# With more channels, the gradient of a strided convolution costs more than a `PooledConv` saves.
MOST_POOLED_INPUTS = 4
EXACT = jax.lax.Precision.HIGHEST


def gpu_count() -> int:
    return sum(device.platform == "gpu" for device in _devices())


def native_weights(architecture: Architecture, seed: int) -> Weights:
    # The first array would start JAX without the harness's settings.
    _devices()
    key = jax.random.key(seed)
    lecun = jax.nn.initializers.lecun_normal(in_axis=1, out_axis=0)
    return with_kernels(architecture, lambda number, shape: lecun(jax.random.fold_in(key, number), shape))


def classifier(architecture: Architecture, weights: Weights, device: str) -> Classifier:
    architecture, weights = fold_batch_norm(architecture, weights)
    place = _place(device)
    torch_device = attack_device(device)
    placed = jax.device_put(weights, place)

    def logits_of(weights: Any, inputs: Any) -> Any:
        return _Pass(architecture, weights, training=False).logits(inputs)

    def gradient_of(weights: Any, inputs: Any, logit_gradient: Any) -> Any:
        return jax.vjp(partial(logits_of, weights), inputs)[1](logit_gradient)[0]

    def call(compiled: Any, *tensors: Tensor) -> Tensor:
        if torch_device.type == "cpu":
            return torch.from_numpy(np.array(compiled(placed, *(tensor.numpy() for tensor in tensors))))
        # A copy, because DLPack needs aligned memory and a slice may not have it.
        copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
        # torch hands over only the tensors of its current GPU.
        with torch.cuda.device(torch_device):
            return torch.from_dlpack(compiled(placed, *map(jnp.from_dlpack, copies)).block_until_ready()).clone()

    size = CPU_BATCH_SIZE if device == "cpu" else DEFAULT_BATCH_SIZE
    function = from_compiled(
        partial(call, _compiled(logits_of, device)), partial(call, _compiled(gradient_of, device)), size
    )
    return Classifier(function, torch_device, 5 * size, has_own_threads=True)


class JaxTrainer:
    def __init__(self, architecture: Architecture, weights: Weights, recipe: Recipe, device: str) -> None:
        self._architecture = architecture
        self._place = _place(device)
        # At a rate of one, because each step brings its own.
        self._optimizer = optax.adamw(1.0, eps=architecture.numerics.adam_epsilon, weight_decay=recipe.weight_decay)
        learnt = {name: values for name, values in weights.items() if not is_statistic(name)}
        statistics = {name: values for name, values in weights.items() if is_statistic(name)}
        self._state = jax.device_put((learnt, statistics, jax.jit(self._optimizer.init)(learnt)), self._place)
        self._compiled_step = _compiled(self._step, device)
        self._compiled_gradient = _compiled(jax.grad(self._summed_loss), device)

    def step(self, inputs: NDArray[np.float32], labels: NDArray[np.int64], lr: float) -> tuple[float, int]:
        self._state, loss, correct = self._compiled_step(self._state, inputs, labels, np.float32(lr))
        return float(loss), int(correct)

    def input_gradient(self, inputs: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        return np.array(self._compiled_gradient(inputs, labels, self._state[0] | self._state[1]))

    def weights(self) -> Weights:
        return {name: np.array(values) for name, values in (self._state[0] | self._state[1]).items()}

    def state(self) -> list[NDArray[Any]]:
        return [np.array(leaf) for leaf in jax.tree.leaves(self._state)]

    def restore(self, state: list[NDArray[Any]]) -> None:
        self._state = jax.device_put(jax.tree.unflatten(jax.tree.structure(self._state), state), self._place)

    def _summed_loss(self, inputs: Any, labels: Any, weights: Any) -> Any:
        logits = _Pass(self._architecture, weights, training=False).logits(inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum()

    def _step(self, state: Any, inputs: Any, labels: Any, lr: Any) -> tuple[Any, Any, Any]:
        learnt, statistics, moments = state

        def mean_loss(learnt: Any) -> tuple[Any, Any]:
            forward = _Pass(self._architecture, learnt | statistics, training=True)
            logits = forward.logits(inputs)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), (logits, forward.statistics)

        (loss, (logits, statistics)), gradients = jax.value_and_grad(mean_loss, has_aux=True)(learnt)
        updates, moments = self._optimizer.update(gradients, moments, learnt)
        learnt = jax.tree.map(lambda values, update: values + lr * update, learnt, updates)
        return (learnt, statistics, moments), loss, (logits.argmax(1) == labels).sum()


trainer = JaxTrainer


class _Pass:
    """One forward pass, channels last. In training it collects batch norm's new running values."""

    def __init__(self, architecture: Architecture, weights: Any, *, training: bool) -> None:
        self._architecture = architecture
        self._weights = weights
        self._training = training
        self.statistics: dict[str, Any] = {}

    def logits(self, inputs: Any) -> Any:
        sequence = layers.with_pooled_convs(self._architecture.layers, MOST_POOLED_INPUTS)
        return layers.applied(sequence, inputs.transpose(0, 2, 3, 1), self._layer)

    def _layer(self, layer: layers.Step, features: Any) -> Any:
        weights = self._weights
        match layer:
            case layers.PooledConv(name, padding=padding):
                kernel = weights[f"{name}.weight"]
                shifted = [jnp.pad(kernel, [(0, 0), (0, 0), *margins]) for margins in layers.CORNER_MARGINS]
                copies = jnp.concatenate(shifted)
                corners = jnp.split(_convolved(features, copies, 2, padding), 4, axis=-1)
                return _first_maximum(corners) + weights.get(f"{name}.bias", 0)
            case layers.Conv(name, stride=stride, padding=padding):
                return _convolved(features, weights[f"{name}.weight"], stride, padding) + weights.get(f"{name}.bias", 0)
            case layers.Dense(name):
                return jnp.dot(features, weights[f"{name}.weight"].T, precision=EXACT) + weights[f"{name}.bias"]
            case layers.BatchNorm(name):
                return self._normalised(name, features)
            case layers.Relu():
                return jax.nn.relu(features)
            case layers.MaxPool():
                return _max_pooled(features)
            case layers.GlobalAveragePool():
                return features.mean((1, 2))
            case layers.Flatten():
                return features.transpose(0, 3, 1, 2).reshape(len(features), -1)

    def _normalised(self, name: str, features: Any) -> Any:
        numerics = self._architecture.numerics
        keys = (f"{name}.running_mean", f"{name}.running_var")
        mean, variance = (self._weights[key] for key in keys)
        if self._training:
            mean = features.mean((0, 1, 2))
            variance = features.var((0, 1, 2))
            for key, seen in zip(keys, (mean, variance), strict=True):
                self.statistics[key] = seen + numerics.batch_norm_decay * (self._weights[key] - seen)
        scale = self._weights[f"{name}.weight"] * jax.lax.rsqrt(variance + numerics.batch_norm_epsilon)
        return (features - mean) * scale + self._weights[f"{name}.bias"]


def _convolved(features: Any, kernel: Any, stride: int, padding: int) -> Any:
    layouts = ("NHWC", "HWIO", "NHWC")
    margins = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(
        features, kernel.transpose(2, 3, 1, 0), (stride, stride), margins, None, None, layouts, precision=EXACT
    )


def _max_pooled(features: Any) -> Any:
    """Pool without reduce_window, whose gradient is far slower on the CPU."""
    count, height, width, channels = features.shape
    windows = features[:, : height // 2 * 2, : width // 2 * 2].reshape(count, height // 2, 2, width // 2, 2, channels)
    for axis in (4, 2):
        windows = _first_maximum(jnp.unstack(windows, axis=axis))
    return windows


def _first_maximum(candidates: Sequence[Any]) -> Any:
    """A tie's gradient goes to the first, as in torch."""
    return reduce(lambda best, candidate: jnp.where(best >= candidate, best, candidate), candidates)


def _compiled(function: Any, device: str) -> Any:
    """Compile repeatably. On a GPU, XLA would choose kernels by their timings, and some that add in any order."""
    return jax.jit(function, compiler_options=None if device == "cpu" else {"xla_gpu_deterministic_ops": True})


def _place(device: str) -> Any:
    return _devices("cpu")[0] if device == "cpu" else _devices("gpu")[int(device.partition(":")[2])]


def _devices(platform: str | None = None) -> list[Any]:
    """The first call starts JAX, which reads these settings then."""
    # JAX would take most of the GPU's memory, which torch needs for the attacks.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # It warns of a GPU that a CPU build cannot use.
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.ERROR)
    return jax.devices(platform)
