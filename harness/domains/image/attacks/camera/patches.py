"""What the searches for a patch share: its places, the patches in play, and small changes to them.

A point is a patch's top and left, and then its content.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor

# One in so many changes moves a patch, by at most so many pixels or a quarter of its side.
MOVE_EVERY, MOVE = 5, 2


class Canvas:
    """Draws patches of one size on the images of a batch."""

    def __init__(self, inputs: Tensor, side: int) -> None:
        self.inputs, self.side = inputs, side
        self._values = inputs.flatten(1)
        self.channels, height, self._width = inputs.shape[1:]
        # How many places there are down and across.
        self.places = (height - side + 1, self._width - side + 1)
        self._last_place = inputs.new_tensor(self.places) - 1
        self._offsets = torch.arange(inputs[0].numel(), device=inputs.device).view(inputs.shape[1:])
        self._offsets = self._offsets[:, :side, :side].flatten()
        self.size = len(self._offsets)

    def positions(self, points: Tensor) -> Tensor:
        """Return where each value of each patch lies in its flattened image."""
        return (points[..., :1] * self._width + points[..., 1:2]).long() + self._offsets

    def draw(self, owners: Tensor, points: Tensor) -> Tensor:
        return self.paste(self._values.index_select(0, owners), points)

    def paste(self, values: Tensor, points: Tensor) -> Tensor:
        """Return the flattened images `values`, which are changed in place, as images with these patches."""
        return values.scatter_(1, self.positions(points), points[:, 2:]).view(-1, *self.inputs.shape[1:])

    def unchanged(self) -> Tensor:
        """Return a point for each row that leaves its image as it is."""
        return torch.cat([self._values.new_zeros(len(self._values), 2), self._values[:, self._offsets]], 1)

    def change(self, points: Tensor) -> Tensor:
        """Return one point a row as a change of `PatchThreat`."""
        shown = self.paste(torch.zeros_like(self._values), points).flatten(1)
        return torch.cat([points[:, :2], torch.full_like(points[:, :1], self.side), shown], 1)

    def lattice(self, most: int) -> Tensor:
        """Return every place, or else at most so many that are evenly spread, shaped (down, across, 2)."""
        share = min(1.0, math.sqrt(most / math.prod(self.places)))
        down = min(max(1, int(share * self.places[0] + 1e-9)), most)
        counts = (down, min(self.places[1], most // down))
        axes = [
            (torch.arange(number) + 0.5).mul(length / number).floor()
            for number, length in zip(counts, self.places, strict=True)
        ]
        return torch.stack(torch.meshgrid(axes, indexing="ij"), 2).to(self.inputs.device)

    def moved(self, points: Tensor, lots: Tensor) -> Tensor:
        """Move each patch a little, by three lots in (0, 1). It takes its content along, or leaves that in place."""
        reach = max(MOVE, self.side // 4)
        steps = (lots[..., :2] * (2 * reach + 1)).floor() - reach
        places = (points[..., :2] + steps).clamp_min(0).minimum(self._last_place)
        lag = (places - points[..., :2]).long() * (lots[..., 2:] >= 0.5)
        down, across = (lag[..., None] + torch.arange(self.side, device=lag.device)).clamp_(0, self.side - 1).unbind(-2)
        sources = (down[..., None] * self.side + across[..., None, :]).flatten(-2)[..., None, :]
        content = points[..., 2:].unflatten(-1, (self.channels, -1)).take_along_dim(sources, -1)
        return torch.cat([places, content.flatten(-2)], -1)

    def mutated(self, points: Tensor, numbers: Tensor, lots: Tensor) -> Tensor:
        """Return each patch after its change of this number: a move, or else the next block of values inverted.

        `lots` are for `moved`. Blocks get finer, and the finest then repeat.
        """
        blocks, finest = self._blocks
        index = numbers - numbers // MOVE_EVERY
        index = index.where(index < len(blocks), len(blocks) - finest + (index - len(blocks)) % finest)
        channel, top, left, side = blocks[index][..., None].unbind(-2)
        channels, down, across = self._coordinates
        inside = (channels == channel) & (down >= top) & (down < top + side) & (across >= left) & (across < left + side)
        content = points[..., 2:]
        flipped = torch.cat([points[..., :2], content.where(~inside, 1 - content.round())], -1)
        moves = (numbers % MOVE_EVERY == MOVE_EVERY - 1) & (math.prod(self.places) > 1)
        return self.moved(points, lots).where(moves[..., None], flipped) if moves.any() else flipped

    @cached_property
    def _coordinates(self) -> list[Tensor]:
        axes = (torch.arange(length, device=self.inputs.device) for length in (self.channels, self.side, self.side))
        return [axis.flatten() for axis in torch.meshgrid(*axes, indexing="ij")]

    @cached_property
    def _blocks(self) -> tuple[Tensor, int]:
        """The channel, top, left and side of each block, from large to small, and the number of single values."""
        sides = dict.fromkeys(math.ceil(self.side / 2**halvings) for halvings in range(1, self.side.bit_length() + 1))
        generator, blocks = np.random.default_rng(0), []
        for side in sides:
            starts = range(0, self.side, side)
            blocks.append(generator.permutation(list(product(range(self.channels), starts, starts, [side]))))
        return torch.from_numpy(np.concatenate(blocks)).to(self.inputs.device), len(blocks[-1])


@dataclass
class Field:
    """The patches in play, the same number for each row. Each aims at one rival class, and has a score for that."""

    rows: Tensor
    # These are shaped (row, patch), and the points (row, patch, parameter).
    points: Tensor
    rivals: Tensor
    leads: Tensor
    # The rival's lead without a patch.
    clean_leads: Tensor
    # How many of `Canvas.mutated`'s changes the patch has tried.
    changes: Tensor

    @staticmethod
    def fresh(rows: Tensor, points: Tensor, rivals: Tensor, leads: Tensor, clean_leads: Tensor) -> "Field":
        return Field(rows, points, rivals, leads, clean_leads, torch.zeros_like(rivals))

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, flags: Tensor) -> Self:
        """Return the field of these rows."""
        return type(self)(*(values[flags] for values in vars(self).values()))

    def best(self, count: int, optimism: float = 1) -> Self:
        """Return each row's best patches, best first, if each were to end with `optimism` times its gain so far."""
        hopes = self.clean_leads + optimism * (self.leads - self.clean_leads)
        return self.chosen(
            hopes.where(~hopes.isnan(), -torch.inf).sort(dim=1, descending=True, stable=True).indices[:, :count]
        )

    def chosen(self, indices: Tensor) -> Self:
        _, *columns = vars(self).values()
        owners = torch.arange(len(self), device=indices.device)[:, None]
        return type(self)(self.rows, *(values[owners, indices] for values in columns))

    def joined(self, *others: Self) -> Self:
        _, *columns = zip(*(vars(field).values() for field in (self, *others)), strict=True)
        return type(self)(self.rows, *(torch.cat(column, 1) for column in columns))

    def distinct(self, *, by_place: bool = True) -> Self:
        """Return the patches from best to worst, but with those last that have a better one's rival and place."""
        ranked = self.best(self.leads.shape[1])
        alike = ranked.rivals[:, None] == ranked.rivals[:, :, None]
        if by_place:
            alike &= (ranked.points[:, None, :, :2] == ranked.points[:, :, None, :2]).all(3)
        return ranked.chosen(alike.tril(-1).any(2).long().argsort(dim=1, stable=True))

    def first(self, count: int) -> Self:
        _, *columns = vars(self).values()
        return type(self)(self.rows, *(values[:, :count] for values in columns))

    def of_rivals(self, leads: Tensor) -> Tensor:
        """Return the lead of each patch's rival, given those of all classes."""
        return leads.gather(2, self.rivals[..., None])[..., 0]

    def take_better(self, points: Tensor, leads: Tensor) -> None:
        """A tie counts as better, so that a patch can cross a plateau."""
        better = leads >= self.leads
        self.points, self.leads = points.where(better[..., None], self.points), leads.where(better, self.leads)
