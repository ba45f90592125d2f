"""The two kinds of change that `widening` learns."""

import torch
from torch import Tensor

from harness.attacks.noise import gaussian_rows, uniform_rows
from harness.domains.table.attacks.usual_values import UsualValues, sorted_values
from harness.domains.table.rows.region import Region
from harness.protocol.batch import AttackBatch

# A number goes to an end of its box, or into one of the bands between there and the clean value, or stays.
BANDS = 3
LOW_END, BELOW, STAYS, ABOVE, HIGH_END = 0, 1, BANDS + 1, BANDS + 2, 2 * BANDS + 2
NUMBER_ODDS = (1.0, *[0.25] * BANDS, 0.3, *[0.25] * BANDS, 1.0)
# The share of the draws from a band that take a value which the data has.
USUAL_SHARE = 0.8
# Beyond this many, neighbouring categories share an option.
MOST_OPTIONS = 16
CHOICE_RATE = 0.15
DIRECTION_RATE = 0.05
# What is left of earlier lessons after a round. Without forgetting, the draws would soon be all alike.
MEMORY = 0.98
# These keep the noise apart from that of the other stages, which have the same seeds.
CHOICE_DRAWS, DIRECTION_DRAWS = 1 << 30, 1 << 31


class Choices:
    """A weight for each option of each feature. Where the budget is a sum, the likelier features get it first."""

    def __init__(self, batch: AttackBatch, region: Region) -> None:
        self._seeds = batch.seeds
        self._region = region
        schema, clean = region.schema, region.clean
        values = sorted_values(batch)
        self._below = UsualValues(values, region.low, clean.nextafter(region.low))
        self._above = UsualValues(values, clean.nextafter(region.high), region.high)
        self._options = (schema.high + 1).clamp_max(MOST_OPTIONS).where(schema.is_category, len(NUMBER_ODDS))
        options = torch.arange(max(len(NUMBER_ODDS), int(self._options.max())))
        odds = torch.zeros(*clean[:, 0].shape, len(options), dtype=torch.float64)
        odds[:, :, : len(NUMBER_ODDS)] = torch.tensor(NUMBER_ODDS)
        if region.norm != "linf":
            # A feature stays by coming late in the order.
            odds[:, :, STAYS] = 1e-9
            odds[:, :, :STAYS] *= (region.low < clean)[:, 0, :, None]
            odds[:, :, ABOVE:] *= (region.high > clean)[:, 0, :, None]
        odds = odds.where(~schema.is_category[:, None], options < self._options[:, None])
        self._prior = (odds / odds.sum(2, keepdim=True)).log()
        self._weights = torch.zeros_like(self._prior)
        # Of the last draw, shaped (row, feature, candidate): the options, and whether they made a change.
        self._chosen = self._used = torch.empty(0)

    def draw(self, rows: Tensor, number: int, sharpness: Tensor, widths: Tensor) -> Tensor:
        region = self._region[rows]
        like = region.clean.expand(-1, len(sharpness), -1)
        pick, place, way, order = (
            uniform_rows(self._seeds[rows.numpy()], CHOICE_DRAWS + 4 * number + draw, like).double()
            for draw in range(4)
        )
        chosen, keys = torch.empty_like(like, dtype=torch.long), torch.empty_like(like)
        for level in sharpness.unique():
            logits, group = self._prior[rows] + level * self._weights[rows], sharpness == level
            totals = logits.softmax(2).cumsum(2)
            chosen[:, group] = torch.searchsorted(totals, pick[:, group].mT.contiguous(), right=True).mT
            keys[:, group] = logits.logsumexp(2)[:, None]
        values = self._values(rows, chosen, place, way).clamp(region.low, region.high)
        values = values.where(region.movable, region.clean)
        if region.norm != "l0":
            wider = (region.clean + widths * (values - region.clean)).clamp(region.schema.low, region.schema.high)
            values = wider.where(region.movable & ~region.schema.is_category & (widths > 1), values)
        if region.norm != "linf":
            # With Gumbel's noise, the order of the keys is a weighted draw without replacement.
            values = region.packed(values, keys - (-order.log()).log(), widths * region.budget)
        self._chosen = chosen.mT
        self._used = ((values != region.clean) | (region.norm == "linf")).mT
        return values

    def learn(self, rows: Tensor, utilities: Tensor) -> None:
        lessons = CHOICE_RATE * utilities[:, None] * self._used
        self._weights[rows] = (MEMORY * self._weights[rows]).scatter_add(2, self._chosen, lessons)

    def _values(self, rows: Tensor, chosen: Tensor, place: Tensor, way: Tensor) -> Tensor:
        region = self._region[rows]
        schema, clean = region.schema, region.clean
        falls = chosen < STAYS
        ends = region.low.where(falls, region.high)
        height = ((chosen - torch.where(falls, BELOW, ABOVE)).clamp(0, BANDS - 1) + place) / BANDS
        between = clean + (1 - height).where(falls, height) * (ends - clean)
        between = torch.where(between < clean, between.floor(), between.ceil()).where(schema.is_whole, between)
        for side, usual in ((falls, self._below), (~falls, self._above)):
            between = usual.at(rows, height).where(side & (way < USUAL_SHARE) & (usual.count[rows] > 0), between)
        numbers = ends.where((chosen == LOW_END) | (chosen == HIGH_END), between).where(chosen != STAYS, clean)
        return ((chosen + place) / self._options * (schema.high + 1)).floor().where(schema.is_category, numbers)


class Direction:
    """A direction of change for L2, in which the best change of a smooth model moves every number a little."""

    def __init__(self, batch: AttackBatch, region: Region) -> None:
        self._seeds = batch.seeds
        self._region = region
        self._mean = torch.zeros_like(region.clean)
        self._noise = torch.empty(0)

    def draw(self, rows: Tensor, number: int, sharpness: Tensor, widths: Tensor) -> Tensor:
        region = self._region[rows]
        schema, clean = region.schema, region.clean
        like = clean.expand(-1, len(sharpness), -1)
        self._noise = gaussian_rows(self._seeds[rows.numpy()], DIRECTION_DRAWS + number, like).double()
        is_free = region.movable & ~schema.is_category
        low = ((schema.low - clean) / schema.scale).where(is_free & (region.low < clean), 0)
        high = ((schema.high - clean) / schema.scale).where(is_free & (region.high > clean), 0)
        shares = sharpness[:, None] * self._mean[rows] + self._noise
        # What a bound cuts off one feature goes to the others.
        for _ in range(3):
            shares = (shares * widths * region.budget / shares.norm(dim=2, keepdim=True)).nan_to_num(0).clamp(low, high)
        return (clean + shares * schema.scale).clamp(schema.low, schema.high)

    def learn(self, rows: Tensor, utilities: Tensor) -> None:
        lessons = (utilities[:, :, None] * self._noise).sum(1, keepdim=True)
        self._mean[rows] = MEMORY * self._mean[rows] + DIRECTION_RATE * lessons
