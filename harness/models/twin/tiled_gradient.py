"""A faster gradient through a convolution of few channels or with a stride, for any framework on the CPU.

The usual backward pass writes an image's one or three channels into a whole SIMD vector, which takes half of a small
network's time. Here each pixel of a tile is an output channel of a plain convolution, which fills the vectors.
"""

import numpy as np
from numpy.typing import NDArray

TILE = 4
# The floats in a SIMD vector.
VECTOR_WIDTH = 8


def tiled_gradient_kernel(weight: NDArray[np.float32], stride: int = 1, tile: int = TILE) -> NDArray[np.float32]:
    """Convolve the output's gradient with this at stride `tile // stride`, and lay each pixel out as a tile.

    The channels are in the order (row, column, input channel). With a padding of `(size - 1) // stride`, the result
    begins at the corner of the layer's padded input.
    """
    size = weight.shape[2]
    reach = (size - 1) // stride
    # Per place in a tile and tap of the new kernel, the tap of the old one. Those beyond it read a zero.
    taps = np.arange(tile)[:, None] + stride * (reach - np.arange(reach + tile // stride))
    taps = np.where((taps >= 0) & (taps < size), taps, size)
    padded = np.pad(weight, ((0, 0), (0, 0), (0, 1), (0, 1))).transpose(1, 0, 2, 3)
    return np.concatenate([padded[:, :, down[:, None], across] for down in taps for across in taps])
