"""A faster gradient through the first convolution of a grey image, for any framework on the CPU.

The usual backward pass writes one image channel into a SIMD vector of eight, which takes half of LeNet's
time. Here each pixel of a tile is an output channel of a strided convolution, which fills the vectors.
"""

import numpy as np
from numpy.typing import NDArray

TILE = 4
# The floats in a SIMD vector.
VECTOR_WIDTH = 8


def tiled_gradient_kernel(weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convolve the output's gradient with this at stride TILE, then lay each pixel's channels out as a tile.

    The padding to use is the kernel's size − 1 − the layer's own padding.
    """
    flipped = weight[:, :, ::-1, ::-1].transpose(1, 0, 2, 3)
    shifts = [(shift, TILE - 1 - shift) for shift in range(TILE)]
    return np.concatenate([np.pad(flipped, ((0, 0), (0, 0), down, across)) for down in shifts for across in shifts])
