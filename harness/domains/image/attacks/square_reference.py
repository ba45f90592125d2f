"""The reference implementation of Square, for images of any shape."""

from collections.abc import Callable

import torch
from pyautoattack.square import SquareAttack
from torch import Tensor

# In L2 and L1, Square starts from square tiles, this many to the image's height.
TILES = 5


class AnyShapeSquare(SquareAttack):  # type: ignore[misc]
    """Where the tiles would overhang the image, it searches a taller one, of which the model sees the original rows."""

    predict: Callable[[Tensor], Tensor]

    def attack_single_run(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        height, width = x.shape[2:]
        if self.norm == "Linf" or _tiles_fit(height, width):
            return super().attack_single_run(x, y)
        predict = self.predict
        self.predict = lambda taller: predict(taller[:, :, :height].contiguous())
        try:
            queries, found = super().attack_single_run(torch.nn.functional.pad(x, (0, 0, 0, -height % TILES)), y)
        finally:
            self.predict = predict
        return queries, found[:, :, :height].contiguous()


def _tiles_fit(height: int, width: int) -> bool:
    """The reference lays as many tiles as each side holds, but from a margin that centres five of them."""
    side = height // TILES
    margin = height % TILES // 2
    if side == 0:
        return False
    # An overhanging tile of one pixel is dropped whole, and an image narrower than a tile gets none.
    return side == 1 or width < side or margin <= min(height % side, width % side)
