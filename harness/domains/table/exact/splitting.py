"""Branch and bound over a row's features. Where few of them can move, that is far quicker than over ReLUs.

Halving a feature tightens the bounds of every ReLU at once, and the schema then narrows each half.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.attacks.proofs.network.stacks import popped
from harness.domains.table.exact.boxes import Array, Boxes, Requirements
from harness.domains.table.exact.planes import NARROW, Planes, Values
from harness.domains.table.exact.program import Matrices

# A batch has at most this many boxes, and about this many numbers for its variables times its ReLUs.
BATCH, BATCH_SIZE = 128, 1_000_000
# How much a variable's own effect on the output counts in choosing it, beside the looseness that it causes.
EFFECT = 0.25
# The share of the way from a box's corner to the opposite one at which it is tried, since a constraint may be strict.
INSIDE = 1e-3
EXAMPLES_PER_BATCH = 4
# After so many batches whose examples were all rejected, the program is taken to allow too much.
MOST_REJECTED = 20
# The most variables in all the boxes that wait.
MOST_WAITING = 10_000_000


class Splitting:
    def __init__(self, program: Matrices, switches: Array, layers: Sequence[Values], deadline: float) -> None:
        """`switches` has for each variable the one that must be 1 for it to move, or else itself."""
        self._program, self._switches, self._layers, self._deadline = program, switches, layers, deadline
        self._requirements = Requirements(program)
        relus = sum(len(layer.bias) for layer in layers)
        self._batch = min(BATCH, 1 + BATCH_SIZE // (len(switches) * (1 + relus)))
        # Beyond this, it is quicker to go through the patterns of the ReLUs' signs.
        self._most_boxes = BATCH * 2**relus

    def proves(self, output: Values, parts: Boxes, breaks: Callable[[Array], bool]) -> bool:
        """Return whether the output is positive for every solution of the program in these boxes.

        `breaks` gets values of the variables at which it is not, and says whether they end the search.
        """
        planes, whole = Planes(self._layers, output), self._program.whole
        waiting = [parts]
        bounded = rejected = 0
        while waiting:
            is_too_much = (
                bounded > len(parts) + self._most_boxes or sum(part.low.size for part in waiting) > MOST_WAITING
            )
            if is_too_much or (bounded and time.monotonic() > self._deadline):
                return False
            boxes = self._requirements.narrowed(popped(waiting, self._batch))
            if not len(boxes):
                continue
            bounded += len(boxes)
            boxes, blame = planes.limited(boxes)
            is_open = ~(boxes.room < 0)
            if not is_open.any():
                continue
            before = boxes.radii[is_open]
            boxes = boxes[is_open].within_limits(whole)
            if len(examples := self._examples(planes, boxes)):
                rejected += 1
                if breaks(examples) or rejected > MOST_REJECTED:
                    return False
            radii = boxes.radii
            scores = (blame[is_open] / before.clip(min=NARROW) + EFFECT * np.abs(boxes.normals)) * radii
            scores *= radii > NARROW
            can_split = scores.max(1) > 0
            # A box that its plane has cut down to a point is bounded once more.
            if not (can_split | (radii < before / 2).any(1)).all():
                return False
            waiting.append(Boxes.joined(self._halves(boxes[can_split], scores[can_split]), boxes[~can_split]))
        return True

    def _examples(self, planes: Planes, boxes: Boxes) -> Array:
        """Return some of the planes' lowest corners at which the output is negative and the program may hold."""
        corners = boxes.low + np.where(boxes.normals > 0, INSIDE, 1 - INSIDE) * (boxes.high - boxes.low)
        corners = np.where(self._program.whole, corners.round(), corners)
        low, high = (np.where(planes.matters, corners, ends) for ends in (boxes.low, boxes.high))
        pinned = replace(boxes, low=low, high=high)[planes.is_negative(corners)]
        return (self._requirements.narrowed(pinned) if len(pinned) else pinned).centres[:EXAMPLES_PER_BATCH]

    def _halves(self, boxes: Boxes, scores: Array) -> Boxes:
        chosen = scores.argmax(1)
        switches = self._switches[chosen]
        is_undecided = boxes.radii[np.arange(len(boxes)), switches] > 0
        return boxes.halves(np.where(is_undecided, switches, chosen), self._program.whole)
