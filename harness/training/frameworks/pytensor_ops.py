"""The operations that PyTensor lacks for a convolutional network, on (channel, row, column, sample) features."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from harness.training.layers import CORNER_MARGINS


class _Windowed(Op):
    __props__ = ("kernel", "stride", "padding")

    def __init__(self, kernel: int, stride: int, padding: int) -> None:
        self.kernel = kernel
        self.stride = stride
        self.padding = padding

    def windows(self, padded: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """A view per position in the kernel, row by row."""
        height, width = (side - self.kernel + 1 for side in padded.shape[1:3])
        for top, left in product(range(self.kernel), repeat=2):
            yield padded[:, top : top + height : self.stride, left : left + width : self.stride]

    def padded(self, features: NDArray[Any]) -> NDArray[Any]:
        return np.pad(features, [(0, 0), *[(self.padding, self.padding)] * 2, (0, 0)]) if self.padding else features


class Patches(_Windowed):
    """An operation that puts the position in the kernel in front of the features' axes."""

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.ftensor5()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = np.stack(list(self.windows(self.padded(inputs[0]))))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [_SummedPatches(self.kernel, self.stride, self.padding)(cotangents[0], inputs[0])]


class _SummedPatches(_Windowed):
    """The transpose of `Patches`. The features lend their shape."""

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [inputs[1].type()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        patches, features = inputs
        total = self.padded(np.zeros(features.shape, np.float32))
        for window, patch in zip(self.windows(total), patches, strict=True):
            window += patch
        output_storage[0][0] = total[:, self.padding :, self.padding :][:, : features.shape[1], : features.shape[2]]


class PreciseProduct(Op):
    """Sums in float64. In float32, BLAS rounds a sample by its place in the batch."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.fmatrix()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = np.matmul(*inputs, dtype=np.float64).astype(np.float32)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [self(cotangents[0], inputs[1].T), self(inputs[0].T, cotangents[0])]


class Maximum(Op):
    """Along the first axis. A tie's gradient goes to the first, as in torch; PyTensor's own max gives it to all."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.ftensor4()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = inputs[0].max(0)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [_ToFirstMaximum()(inputs[0], outputs[0], cotangents[0])]


class _ToFirstMaximum(Op):
    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        candidates, maximum, gradient = inputs
        marks = candidates == maximum
        for index in range(1, len(marks)):
            marks[index] &= ~marks[:index].any(0)
        output_storage[0][0] = marks * gradient


class CornerCopies(Op):
    """The kernels of a `PooledConv`, from (filter, row, column, channel) kernels."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.ftensor4()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        filters, side, _, channels = inputs[0].shape
        copies = np.zeros((4, filters, side + 1, side + 1, channels), np.float32)
        for copy, ((top, _), (left, _)) in zip(copies, CORNER_MARGINS, strict=True):
            copy[:, top : top + side, left : left + side] = inputs[0]
        output_storage[0][0] = copies.reshape(-1, *copies.shape[2:])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        filters = inputs[0].shape[0]
        side = inputs[0].shape[1]
        first, *others = (
            cotangents[0][index * filters : (index + 1) * filters, top : top + side, left : left + side]
            for index, ((top, _), (left, _)) in enumerate(CORNER_MARGINS)
        )
        return [sum(others, first)]
