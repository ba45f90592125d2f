"""The five architectures of the study, each written once and sized to the dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from harness.core.dataset import Shape
from harness.core.errors import HarnessError, Incompatible, suggest
from harness.training.layers import (
    BatchNorm,
    Conv,
    Dense,
    Flatten,
    GlobalAveragePool,
    Layer,
    Layers,
    MaxPool,
    Numerics,
    Relu,
    Residual,
)


@dataclass(frozen=True)
class Architecture:
    input_shape: Shape
    layers: Layers
    numerics: Numerics = Numerics()  # noqa: RUF009 (immutable)


def _lenet(shape: Shape, classes: int, *, filters: tuple[int, int], padding: int, hidden: tuple[int, ...]) -> Layers:
    height, width = (((side + 2 * padding - 4) // 2 - 4) // 2 for side in shape[1:])
    return (
        Conv("conv1", shape[0], filters[0], 5, padding=padding),
        MaxPool(),
        Relu(),
        Conv("conv2", filters[0], filters[1], 5),
        MaxPool(),
        Relu(),
        *_dense_head(filters[1] * height * width, *hidden, classes),
    )


def _resnet20(shape: Shape, classes: int) -> Layers:
    layers: list[Layer] = [*_normalised_conv("stem", shape[0], 16), Relu()]
    for index, (inputs, outputs) in enumerate(pairwise([16] * 4 + [32] * 3 + [64] * 3), start=1):
        stride = outputs // inputs
        body = (
            *_normalised_conv(f"block{index}a", inputs, outputs, stride=stride),
            Relu(),
            *_normalised_conv(f"block{index}b", outputs, outputs),
        )
        projection = _normalised_conv(f"block{index}skip", inputs, outputs, kernel=1, stride=stride)
        layers += [Residual(body, projection if stride > 1 else ()), Relu()]
    return (*layers, GlobalAveragePool(), Dense("dense1", 64, classes))


def _vgg16(shape: Shape, classes: int) -> Layers:
    channels, height, width = shape
    if min(height, width) < 32:
        raise Incompatible(
            f"vgg16 halves its input five times and needs 32×32 pixels; this dataset has {height}×{width}. "
            "Use dataset=cifar10, or a smaller model such as model=lenet5."
        )
    layers: list[Layer] = []
    for stage, (outputs, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], start=1):
        for index in range(1, depth + 1):
            layers += [*_normalised_conv(f"conv{stage}_{index}", channels, outputs), Relu()]
            channels = outputs
        layers.append(MaxPool())
    return (*layers, *_dense_head(channels * (height // 32) * (width // 32), 512, 512, classes))


def _normalised_conv(name: str, inputs: int, outputs: int, *, kernel: int = 3, stride: int = 1) -> Layers:
    conv = Conv(name, inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return conv, BatchNorm(f"{name}_norm", outputs)


def _dense_head(*sizes: int) -> Layers:
    layers: list[Layer] = [Flatten()]
    for index, (inputs, outputs) in enumerate(pairwise(sizes), start=1):
        layers += [Dense(f"dense{index}", inputs, outputs), Relu()]
    return tuple(layers[:-1])


ARCHITECTURES: dict[str, Callable[[Shape, int], Layers]] = {
    "lenet1": partial(_lenet, filters=(4, 12), padding=0, hidden=()),
    "lenet4": partial(_lenet, filters=(4, 16), padding=2, hidden=(120,)),
    "lenet5": partial(_lenet, filters=(6, 16), padding=2, hidden=(120, 84)),
    "resnet20": _resnet20,
    "vgg16": _vgg16,
}


def describe(name: str, input_shape: Shape, classes: int) -> Architecture:
    if name not in ARCHITECTURES:
        raise HarnessError(f"There is no model {name}. {suggest(name, ARCHITECTURES)}")
    return Architecture(input_shape, ARCHITECTURES[name](input_shape, classes))
