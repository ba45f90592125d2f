"""Planes above a ReLU that touch it at a corner of the box of its variables.

The usual upper line knows only the range of the ReLU's input. It is loosest in the middle of that range, which is where
most corners of the box lie, and the worst input is near a corner. These planes are a family within the convex hull of
Anderson et al. 2020, "Strong mixed-integer programming formulations for trained neural networks",
https://arxiv.org/abs/1811.01988

Let z = b + Σ w v, with v in [-1, 1] and R = Σ |w|. For any g in [0, 1] with Σ g |w| = (R + b) / 2, both 0 and z are
at most (R + b) / 2 + Σ g w v. Here g = slope - tilt · sign(w) · corner. All ReLUs share the corner, which may lie
anywhere in the box, so a plane takes two matrix products and no multiplier for each weight.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness.attacks.proofs.network.forms import Neurons


@dataclass(frozen=True)
class Planes:
    """For each ReLU and problem: relu(z) ≤ height + slope · (z - middle) - tilt · Σ |w| · corner · v."""

    slope: Tensor
    tilt: Tensor
    # 1 where the ReLU is on at the corner, and else -1.
    side: Tensor
    # R + side · Σ w · corner.
    span: Tensor


class Cuts:
    """The planes of one layer. `centre` and `radius` are the box of all variables, as columns."""

    def __init__(self, layer: Neurons, centre: Tensor, radius: Tensor) -> None:
        self._layer = layer
        self._radius = radius[: layer.start]
        self.middle = layer.forms.bias.to(centre.dtype)[:, None] + layer.forward.times(centre[: layer.start])
        self._bias = self.middle + layer.forms.error.to(centre.dtype)[:, None]
        # A larger R is as sound, as if a variable had been added. It keeps each span positive.
        self._reach = layer.forward.times(self._radius, absolute=True).maximum(self._bias.abs()) * 1.0001
        self.height = (self._reach + self._bias) / 2

    def at(self, corners: Tensor) -> Planes:
        offsets = self._layer.forward.times(corners[: self._layer.start] * self._radius)
        side = offsets.new_ones(()).copysign(offsets + self._bias)
        span = torch.addcmul(self._reach, side, offsets)
        # The largest tilt that keeps each g within [0, 1].
        tilt = torch.addcmul(self._reach, side, self._bias, value=-1).div_(span).div_(2)
        return Planes((0.5 - tilt).mul_(side).add_(0.5), tilt, side, span)
