"""A plane below a network's output in each of many boxes of a program's variables.

The bounds of each ReLU are found anew for each box, and only in the part of it that the last plane left open. After
Zhou et al. 2025, "Clip-and-Verify: Linear Constraint-Driven Domain Clipping for Accelerating Neural Network
Verification".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.domains.table.exact.boxes import Array, Boxes

# A variable with a smaller radius is taken as an error, and is not followed through the layers.
NARROW = 1e-5
# What our own sums in float64 may lose, as a share of their terms.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Values:
    """Values that are `variables @ direct + relus @ hidden + bias`, give or take `error`, and lie within bounds.

    The ReLUs are all those of earlier layers whose sign can change.
    """

    direct: Array
    hidden: Array
    bias: Array
    error: Array
    lower: Array
    upper: Array

    @property
    def start(self) -> int:
        return len(self.hidden)

    @property
    def place(self) -> slice:
        """Return the positions of its own ReLUs among all."""
        return slice(self.start, self.start + len(self.bias))


class Planes:
    def __init__(self, layers: Sequence[Values], output: Values) -> None:
        self._layers, self._output = layers, output
        # The variables that the network depends on.
        self.matters = np.any([values.direct.any(1) for values in (*layers, output)], 0)

    def is_negative(self, points: Array) -> Array:
        """Return whether the output is clearly negative at each row of values of the variables."""
        relus = np.empty((len(points), 0))
        for layer in self._layers:
            relus = np.hstack([relus, (points @ layer.direct + relus @ layer.hidden + layer.bias).clip(min=0)])
        output = self._output
        return (points @ output.direct + relus @ output.hidden + output.bias + output.error)[:, 0] < 0

    def limited(self, boxes: Boxes) -> tuple[Boxes, Array]:
        """Return the boxes with new limits, beyond which the output is positive, by CROWN.

        The array says how much of the gap between the output and its plane comes from each variable's radius.
        """
        part = _OpenPart(boxes, self.matters)
        slopes, intercepts, shares = self._upper_lines(part)
        output = self._output
        coefficients, normals = (np.tile(weights.T, (len(boxes), 1)) for weights in (output.hidden, output.direct))
        constants, gaps = np.full(len(boxes), output.bias - output.error), np.zeros(part.wide.shape)
        for layer, share in zip(reversed(self._layers), reversed(shares), strict=True):
            outer, slope, intercept = (values[:, layer.place] for values in (coefficients, slopes, intercepts))
            inner = outer * np.where(outer > 0, slope.round(), slope)
            constants += inner @ layer.bias - np.abs(inner) @ layer.error + (outer.clip(max=0) * intercept).sum(1)
            coefficients[:, : layer.start] += inner @ layer.hidden.T
            normals += inner @ layer.direct.T
            sizes, widths = share
            gaps += ((np.abs(outer) * intercept / widths.T)[:, None] @ sizes.transpose(1, 0, 2))[:, 0]
        blame = np.zeros_like(normals)
        np.put_along_axis(blame, part.wide, gaps, 1)
        return replace(boxes, normals=normals, limits=-constants), blame

    def _upper_lines(self, part: "_OpenPart") -> tuple[Array, Array, list[tuple[Array, Array]]]:
        """Return each ReLU's upper line, and by layer how far each wide variable moves its input, and all together.

        Going forward, each value lies between two linear functions of a point of the unit box, `middle ± half`. Their
        weights are shaped (value, box, wide variable), and their constants (value, box).
        """
        count, relus, passed_on = len(part.wide), self._output.start, self._layers[-1].start if self._layers else 0
        middles, halves = np.empty((2, passed_on, *part.wide.shape))
        centres, spreads, slopes, intercepts = np.empty((4, relus, count))
        shares = []
        for layer in self._layers:
            earlier, place, hidden = slice(layer.start), layer.place, layer.hidden.T
            middle, half = layer.direct.T.take(part.wide, 1), None
            middle *= part.wide_radii
            if layer.start:
                middle += np.tensordot(hidden, middles[earlier], 1)
                half = np.tensordot(np.abs(hidden), halves[earlier], 1)
            centre = (part.centres @ layer.direct + layer.bias).T + hidden @ centres[earlier]
            spread = (part.other_radii @ np.abs(layer.direct) + layer.error).T + np.abs(hidden) @ spreads[earlier]
            sizes = np.abs(middle)
            widths = _sums(sizes)
            shares.append((sizes, widths + spread))
            down, up = part.reach(middle, half, widths, np.abs(centre) - spread)
            below = np.minimum(np.fmax(centre - spread - down, layer.lower[:, None]), 0)
            above = np.maximum(np.fmin(centre + spread + up, layer.upper[:, None]), 0)
            slope = slopes[place] = above / np.where(above > below, above - below, 1)
            intercept = intercepts[place] = -below * slope
            if layer is self._layers[-1]:
                break
            mean, gap = (slope + slope.round()) / 2, (slope - slope.round()) / 2
            centres[place] = mean * centre + gap * spread + intercept / 2
            spreads[place] = gap * centre + mean * spread + intercept / 2
            for weights, own, other in ((middles[place], mean, gap), (halves[place], gap, mean)):
                np.multiply(middle, own[:, :, None], out=weights)
                if half is not None:
                    weights += half * other[:, :, None]
        return slopes.T, intercepts.T, shares


class _OpenPart:
    """The part of each box that is within its limit, in the wide variables, each scaled to ±1."""

    def __init__(self, boxes: Boxes, matters: Array) -> None:
        self.centres, self.other_radii = boxes.centres, boxes.radii * matters
        # In L0, only a few of the variables are wide in any one box.
        self.wide = np.argsort(-self.other_radii, 1)[:, : (self.other_radii > NARROW).sum(1).max()]
        self.wide_radii = np.take_along_axis(self.other_radii, self.wide, 1)
        np.put_along_axis(self.other_radii, self.wide, 0, 1)
        normals = np.take_along_axis(boxes.normals, self.wide, 1) * self.wide_radii
        sizes = np.abs(normals).sum(1)
        terms = np.abs(boxes.normals) * (np.abs(self.centres) + boxes.radii)
        room = boxes.room + ROUNDING * terms.sum(1)
        # With normals of size 1, a limit of 1 leaves the whole box open, and one of -1 only a corner.
        is_cut = room < 2 * sizes
        sizes = np.where(is_cut & (sizes > 0), sizes, np.inf)
        self._normals = normals / sizes[:, None]
        self._limits = np.where(sizes < np.inf, room / sizes - 1, 1)

    def reach(self, middle: Array, half: Array | None, widths: Array, distances: Array) -> Array:
        """Return how far `middle - half` can fall, and `middle + half` rise. `widths` are those of `middle` in the box.

        Only the functions that could otherwise cover their `distances` from 0 are held to the limit. Any multiplier of
        that gives a sound bound, and this guess measures nearly as well as the best one.
        """
        widths = widths if half is None else widths + _sums(np.abs(half))
        reaches = np.stack([widths, widths])
        pairs = _, boxes = (distances < widths).nonzero()
        middles, halves = middle[pairs], 0 if half is None else half[pairs]
        normals, signs, limits = self._normals[boxes], np.sign(self._normals)[boxes], self._limits[boxes]
        for weights, reach in zip((halves - middles, halves + middles), reaches, strict=True):
            whole = _sums(np.abs(weights))
            multipliers = np.maximum(np.einsum("pv,pv->p", signs, weights) - whole * limits, 0)
            weights -= normals * multipliers[:, None]
            reach[pairs] = np.fmin(whole, _sums(np.abs(weights, out=weights)) + multipliers * limits)
        return reaches


def _sums(values: Array) -> Array:
    """Sum over the last axis. Where that is short, a product is several times as fast as NumPy's sum."""
    return values @ np.ones(values.shape[-1])
