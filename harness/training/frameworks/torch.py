"""PyTorch."""

import math
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness.core.model_spec import Recipe
from harness.models.classifier import Classifier
from harness.models.devices import gpu_batch_size, use_exact_kernels
from harness.models.seeding import seeded
from harness.training import layers
from harness.training.architectures import Architecture
from harness.training.frameworks.torch_inference import tuned_classifier
from harness.training.weights import Weights, for_inference, weight_shapes

NATIVE_NUMERICS = layers.Numerics(batch_norm_epsilon=1e-5, batch_norm_decay=0.9, adam_epsilon=1e-8)


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def native_weights(architecture: Architecture, seed: int) -> Weights:
    with seeded(seed, torch.device("cpu")):
        return _weights_of(architecture, _sequence(architecture.layers, architecture.numerics))


def build(architecture: Architecture, weights: Weights, device: str = "cpu") -> nn.Sequential:
    if device != "cpu":
        use_exact_kernels()
    network = _sequence(architecture.layers, architecture.numerics)
    with torch.no_grad():
        for name, tensor in named_tensors(architecture, network).items():
            tensor.copy_(torch.tensor(weights[name]))
    return network.to(device)


def classifier(architecture: Architecture, weights: Weights, device: str) -> Classifier:
    tuned = tuned_classifier(build(*for_inference(architecture, weights), device), device)
    return tuned if device == "cpu" else replace(tuned, batch_size=gpu_batch_size(math.prod(architecture.input_shape)))


class TorchTrainer:
    def __init__(self, architecture: Architecture, weights: Weights, recipe: Recipe, device: str) -> None:
        self._architecture = architecture
        self._device = device
        self._network = build(architecture, weights, device).train()
        self._network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizer = torch.optim.AdamW(
            self._network.parameters(),
            eps=architecture.numerics.adam_epsilon,
            weight_decay=recipe.weight_decay,
            foreach=True,
        )

    def step(self, inputs: NDArray[np.float32], labels: NDArray[np.int64], lr: float) -> tuple[float, int]:
        targets = torch.from_numpy(labels).to(self._device)
        logits = self._network(torch.from_numpy(inputs).to(self._device, memory_format=torch.channels_last))
        loss = nn.functional.cross_entropy(logits, targets)
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item(), int((logits.argmax(1) == targets).sum())

    def input_gradient(self, inputs: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        batch = torch.from_numpy(inputs).to(self._device, memory_format=torch.channels_last).requires_grad_()
        logits = self._network.eval()(batch)
        self._network.train()
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(labels).to(self._device), reduction="sum")
        return torch.autograd.grad(loss, batch)[0].cpu().numpy()

    def weights(self) -> Weights:
        return _weights_of(self._architecture, self._network)

    def state(self) -> list[NDArray[Any]]:
        return [tensor.detach().cpu().numpy().copy() for tensor in self._changing()]

    @torch.no_grad()
    def restore(self, state: list[NDArray[Any]]) -> None:
        # The optimiser makes its moments in its first step.
        for parameter in self._network.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self._optimizer.step()
        for tensor, values in zip(self._changing(), state, strict=True):
            tensor.copy_(torch.tensor(values))

    def _changing(self) -> list[Tensor]:
        moments = (moment for state in self._optimizer.state.values() for moment in state.values())
        return [*self._network.state_dict().values(), *moments]


trainer = TorchTrainer


class _Residual(nn.Module):
    def __init__(self, layer: layers.Residual, numerics: layers.Numerics) -> None:
        super().__init__()
        self.body = _sequence(layer.body, numerics)
        self.shortcut = _sequence(layer.shortcut, numerics)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(inputs) + self.shortcut(inputs)


class _GlobalAveragePool(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.mean((2, 3))


def _sequence(sequence: layers.Layers, numerics: layers.Numerics) -> nn.Sequential:
    named = ((getattr(layer, "name", str(index)), _module(layer, numerics)) for index, layer in enumerate(sequence))
    return nn.Sequential(OrderedDict(named))


def _module(layer: layers.Layer, numerics: layers.Numerics) -> nn.Module:
    match layer:
        case layers.Conv(_, inputs, outputs, kernel, stride, padding, bias):
            return nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=bias)
        case layers.Dense(_, inputs, outputs):
            return nn.Linear(inputs, outputs)
        case layers.BatchNorm(_, channels):
            return nn.BatchNorm2d(channels, numerics.batch_norm_epsilon, 1 - numerics.batch_norm_decay)
        case layers.Relu():
            return nn.ReLU()
        case layers.MaxPool():
            return nn.MaxPool2d(2)
        case layers.GlobalAveragePool():
            return _GlobalAveragePool()
        case layers.Flatten():
            return nn.Flatten()
        case layers.Residual():
            return _Residual(layer, numerics)


def _weights_of(architecture: Architecture, network: nn.Module) -> Weights:
    tensors = named_tensors(architecture, network)
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def named_tensors(architecture: Architecture, network: nn.Module) -> dict[str, Tensor]:
    modules = {path.rpartition(".")[2]: module for path, module in network.named_modules()}
    return {
        f"{layer.name}.{part}": getattr(modules[layer.name], part)
        for layer in layers.weighted_layers(architecture.layers)
        for part in weight_shapes(layer)
    }
