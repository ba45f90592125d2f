"""A search on scores for a few large changes: try single changes, and trade the best for those that are worth least."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from harness.attacks.gradient.blur import Blur
from harness.attacks.gradients import margin_loss
from harness.attacks.noise import uniform_rows
from harness.domains.image.attacks.leaders import Leaders
from harness.protocol.batch import Report
from harness.protocol.distances import TINY

POWERS = {"l0": 0, "l1": 1, "l2": 2}
# A round tries this many additions and removals, and then trades in so many of the best additions.
ADDITIONS = 18
REMOVALS = 3
TRADES = (1, 2, 6)
# Where scores move in steps, a round bisects so many of its best additions so often, back to their steps.
BISECTED = 2
BISECTIONS = 6
# There, the promise of a unit that has never moved the scores, as a share of that of the others.
IDLE_PROMISE = 0.2
# The noise under which a gradient is taken, in widths of the bounds, by rounds in turn.
BLURS = (0.0, 0.3, 0.1, 0.4)
# A row starts again after this many rounds without a gain.
PATIENCE = 12
# A unit that has been tried promises this share of its last effect.
RETRY_SHARE = 0.1
# Below this, a price counts as this.
LEAST_PRICE = 1e-6


class _Turn(NamedTuple):
    """One round of the search."""

    number: int
    # The round's first query, which numbers its noise.
    query: int
    # Whether its rows have scores that move in steps.
    is_stepwise: bool


class PixelSearch:
    """A unit is a pixel in L0 and a value otherwise. It tries those of which the gradient or the past promises most."""

    def __init__(self, leaders: Leaders, budget: float, *, guided: bool = False) -> None:
        self._leaders = leaders
        batch = self._batch = leaders.batch
        self._guided = guided
        # A change costs its size to this power.
        self._power = POWERS[batch.threat.norm]
        self._budget = budget ** max(self._power, 1)
        self._clean = self._units(batch.inputs)
        most = self._clean.shape[2] if self._power else int(budget)
        self._removals, self._trades = min(REMOVALS, most), [count for count in TRADES if count <= most]
        self._offsets = torch.zeros_like(self._clean)
        self.losses = torch.full_like(leaders.losses, -torch.inf)
        # Per unit: by how much its change raises the loss for its price, and the size of the last gain seen there.
        self._worth = torch.zeros_like(self._clean[:, 0])
        self._effects = torch.full_like(self._worth, torch.nan)
        self._idle = torch.zeros_like(leaders.queries)

    def start(self, searched: Tensor, points: Tensor) -> None:
        """Spends one query."""
        rows = self._leaders.unbroken(searched)
        if len(rows):
            self._offsets[rows] = self._units(points[rows]) - self._clean[rows]
            self.losses[rows] = self._leaders.offer(rows, points[rows, None])[:, 0]

    def run(self, searched: Tensor, queries: range, report: Report, stepwise: Tensor | None = None) -> None:
        """`stepwise` flags the rows whose scores move in steps, as those of trees do."""
        bisecting = torch.zeros_like(searched) if stepwise is None or not self._power else stepwise
        for is_stepwise in (False, True):
            self._run(searched & (bisecting == is_stepwise), queries, report, is_stepwise)

    def _run(self, searched: Tensor, queries: range, report: Report, is_stepwise: bool) -> None:
        # Each new start takes a query too.
        last = queries.stop - len(queries) // (PATIENCE * ADDITIONS) - 1
        cost = ADDITIONS + self._removals + len(self._trades) + self._guided
        cost += BISECTED * BISECTIONS * is_stepwise
        for number, query in enumerate(range(queries.start, last - cost + 1, cost)):
            rows = self._leaders.unbroken(searched)
            if not len(rows):
                return
            for part in rows.split(max(1, 4 * self._leaders.model.rows_per_call // cost)):
                self._round(_Turn(number, query, is_stepwise), part)
            report((query - queries.start) / len(queries))

    def _round(self, turn: _Turn, rows: Tensor) -> None:
        offsets, losses = self._with_room(turn, rows)
        added, changes = self._additions(turn, rows, offsets)
        gains = self._gains(rows, offsets, losses, added, changes)
        effects = self._effects[rows]
        lasting = effects.gather(1, added).nan_to_num_(0) / 2 if turn.is_stepwise else 0
        self._effects[rows] = effects.scatter_(1, added, gains.abs() + lasting)
        if turn.is_stepwise:
            gains, best = gains.topk(min(BISECTED, gains.shape[1]))
            added, changes = added.gather(1, best), changes.gather(2, _across(best, changes))
            too_little = offsets.gather(2, _across(added, offsets))
            for _ in range(BISECTIONS):
                middle = (too_little + changes) / 2
                less = self._gains(rows, offsets, losses, added, middle)
                is_enough = less > gains / 2
                gains, changes = less.where(is_enough, gains), middle.where(is_enough[:, None], changes)
                too_little = too_little.where(is_enough[:, None], middle)
        self._trade(turn, rows, offsets, added, changes, gains / self._prices(changes).clamp_min(LEAST_PRICE))

    def _with_room(self, turn: _Turn, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Measures what some changes are worth. Returns the offsets that additions are tried on, and their losses.

        In L0 the weakest of those pixels makes room, so that each addition is tried as it would be used.
        """
        offsets, losses = self._offsets[rows], self.losses[rows]
        prices = self._prices(offsets)
        # Those that were least worth keeping, and some that have not been measured for long.
        doubt = self._noise(turn, rows, 0, prices).sub_(self._worth[rows] / _largest(self._worth[rows]))
        units = doubt.masked_fill_(prices == 0, -torch.inf).topk(self._removals).indices
        gains = self._gains(rows, offsets, losses, units, offsets.new_zeros(*offsets.shape[:2], units.shape[1]))
        paid = prices.gather(1, units)
        self._worth[rows] = self._worth[rows].scatter_(1, units, -gains / paid.clamp_min(LEAST_PRICE))
        if self._power:
            return offsets, losses
        gain, weakest = gains.masked_fill(paid == 0, -torch.inf).max(1, keepdim=True)
        is_full = prices.sum(1) >= self._budget
        thinned = offsets.scatter(2, _across(units.gather(1, weakest), offsets), 0)
        return thinned.where(is_full[:, None, None], offsets), (losses + gain[:, 0]).where(is_full, losses)

    def _gains(self, rows: Tensor, offsets: Tensor, losses: Tensor, units: Tensor, values: Tensor) -> Tensor:
        """Return the rise in these offsets' losses if each of the units alone gets its offset from `values`."""
        clean = self._clean[rows]
        tries = (clean + offsets)[:, None].repeat(1, units.shape[1], 1, 1)
        written = (clean.gather(2, _across(units, clean)) + values).transpose(1, 2)[..., None]
        tries.scatter_(3, units[:, :, None, None].expand_as(written), written)
        logits = self._leaders.ask(rows, self._images(self._batch.bounds.clip_(tries)).unflatten(0, tries.shape[:2]))
        return (self._leaders.losses_of(rows, logits) - losses[:, None]).nan_to_num_(0, 0, 0)

    def _additions(self, turn: _Turn, rows: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the units to try, and their offsets, shaped (rows, parts, tries)."""
        bounds, clean = self._batch.bounds, self._clean[rows]
        # A gradient says nothing of a unit on flat terrain, so every other round does without.
        if self._guided and turn.number % 2 == 0:
            gradient = self._gradient(turn, rows, offsets)
            changes = torch.where(gradient > 0, bounds.high, bounds.low) - clean
            promise = (gradient * (changes - offsets)).sum(1).clamp_min_(0)
            promise = (promise / _largest(promise)) ** 3
        elif turn.is_stepwise:
            # A tree reads a few values, whatever lies beside them, and a step may lie on either side.
            changes = torch.where(self._noise(turn, rows, 1, clean) < 0.5, bounds.high, bounds.low) - clean
            promise = torch.where(self._effects[rows] == 0, IDLE_PROMISE, 1)
        else:
            # A unit's first try goes to its further bounds.
            lots = self._noise(turn, rows, 1, clean).masked_fill_(self._effects[rows, None].isnan(), 0.5)
            changes = bounds.likely_further(clean, lots) - clean
            promise = self._expected_effects(rows) * ((changes - offsets).abs().amax(1) > 0)
        if self._power:
            reach = self._budget ** (1 / self._power)
            changes.clamp_(-reach, reach)
            # A part of the way may do as much for less.
            changes *= self._noise(turn, rows, 2, clean).mul_(1.5 / self._power**2).add_(0.4).clamp_max_(1)
        chances = (promise / _largest(promise)).add_(1e-6) / -self._noise(turn, rows, 3, promise).log_()
        added = chances.topk(min(ADDITIONS, chances.shape[1])).indices
        return added, changes.gather(2, _across(added, changes))

    def _gradient(self, turn: _Turn, rows: Tensor, offsets: Tensor) -> Tensor:
        batch = self._batch
        points = self._images(self._clean[rows] + offsets)
        deviation = BLURS[turn.number // 2 % len(BLURS)]
        blur = Blur(points.new_full((len(rows),), deviation), batch.seeds[rows.cpu().numpy()], batch.bounds)
        self._leaders.queries[rows] += 1
        gradient = blur.gradient(self._leaders.model, points, batch.goal[rows], margin_loss, turn.query)
        return self._units(gradient)

    def _expected_effects(self, rows: Tensor) -> Tensor:
        """Return each unit's likely effect.

        For a new unit that is the mean of those seen nearby, with the row's mean where there are few.
        """
        effects = self._effects[rows]
        maps = torch.stack([effects.nan_to_num(0), effects.isfinite().float()], 1)
        maps = maps.view(len(rows), 2, -1, *self._batch.inputs.shape[2:]).mean(2)
        sums, counts = avg_pool2d(maps, 3, 1, 1).unbind(1)
        usual = effects.nanmean(1).nan_to_num_(1)[:, None, None]
        # A strided model reads some pixels and skips their neighbours, so none is ever given up.
        nearby = ((sums + 0.03 * usual) / (counts + 0.03)).maximum(usual / 2)
        if not self._guided:
            nearby *= _stride_factors(maps, usual)
        nearby = nearby.flatten(1)
        return nearby.repeat(1, effects.shape[1] // nearby.shape[1]).where(effects.isnan(), RETRY_SHARE * effects)

    def _trade(
        self, turn: _Turn, rows: Tensor, offsets: Tensor, added: Tensor, changes: Tensor, merits: Tensor
    ) -> None:
        merits, ranks = merits.sort(dim=1, descending=True, stable=True)
        added, changes = added.gather(1, ranks), changes.gather(2, _across(ranks, changes))
        worth = self._worth[rows]
        candidates = []
        for count in self._trades:
            units = added[:, :count]
            is_gain = merits[:, :count] > 0
            values = changes[:, :, :count].where(is_gain[:, None], offsets.gather(2, _across(units, offsets)))
            # The best addition goes first, so that a trade is tried even where it seems to lose.
            priority = worth.scatter(1, units, merits[:, :count].where(is_gain, worth.gather(1, units)))
            priority.scatter_(1, added[:, :1], torch.inf)
            candidates.append(self._trimmed(turn, offsets.scatter(2, _across(units, offsets), values), priority))
        traded = torch.stack(candidates, 1)
        points = self._batch.bounds.clip_(self._clean[rows, None] + traded)
        images = self._images(points).unflatten(0, traded.shape[:2])
        losses, best = self._leaders.offer(rows, images).max(1)
        chosen = traded[torch.arange(len(rows), device=rows.device), best]
        is_cheaper = self._prices(chosen).sum(1) < self._prices(self._offsets[rows]).sum(1)
        is_better = (losses > self.losses[rows]) | ((losses == self.losses[rows]) & is_cheaper)
        better = is_better.nonzero()[:, 0]
        is_new = self._prices(offsets).gather(1, added) == 0
        self._worth[rows] = worth.scatter_(1, added, merits.where(is_new, worth.gather(1, added)))
        self._offsets[rows[better]] = chosen[better]
        self.losses[rows[better]] = losses[better]
        self._idle[rows] = (self._idle[rows] + 1) * ~is_better
        stuck = rows[self._idle[rows] >= PATIENCE]
        if len(stuck):
            self._restart(turn, stuck)

    def _restart(self, turn: _Turn, rows: Tensor) -> None:
        """Keeps a random third of the changes."""
        self._offsets[rows] *= self._noise(turn, rows, 2, self._worth[rows])[:, None] < 1 / 3
        points = self._batch.bounds.clip_(self._images(self._clean[rows] + self._offsets[rows]))
        self.losses[rows] = self._leaders.offer(rows, points[:, None])[:, 0]
        self._idle[rows] = 0

    def _trimmed(self, turn: _Turn, offsets: Tensor, priority: Tensor) -> Tensor:
        """Return the changes of the highest priority that the budget pays for. Without steps, the last is cut short."""
        prices = self._prices(offsets)
        most = int((prices > 0).sum(1).max())
        order = priority.masked_fill(prices == 0, -torch.inf).topk(most).indices
        ordered = prices.gather(1, order)
        shares = ((self._budget - ordered.cumsum(1)) / ordered.clamp_min(TINY) + 1).clamp_(0, 1)
        shares = shares.floor_() if turn.is_stepwise else shares ** (1 / max(self._power, 1))
        return offsets * torch.zeros_like(prices).scatter_(1, order, shares)[:, None]

    def _noise(self, turn: _Turn, rows: Tensor, draw: int, like: Tensor) -> Tensor:
        return uniform_rows(self._batch.seeds[rows.cpu().numpy()], turn.query + draw, like)

    def _units(self, images: Tensor) -> Tensor:
        """Return the images shaped (rows, parts, units), where all parts of a unit change for one price."""
        return images.flatten(1)[:, None] if self._power else images.flatten(2)

    def _prices(self, offsets: Tensor) -> Tensor:
        sizes = offsets.abs().amax(1)
        return sizes**self._power if self._power else sizes.sign_()

    def _images(self, units: Tensor) -> Tensor:
        return units.reshape(-1, *self._batch.inputs.shape[1:])


def _stride_factors(maps: Tensor, usual: Tensor) -> Tensor:
    """Return, per pixel, the mean effect of the pixels that a stride of two treats like it, as a multiple of the usual
    one.
    """
    factors = torch.ones_like(maps[:, 0])
    for top, left in product(range(2), repeat=2):
        total, count = maps[:, :, top::2, left::2].sum((2, 3), keepdim=True).unbind(1)
        factors[:, top::2, left::2] = (total / usual.clamp_min(TINY) + 1) / (count + 1)
    return factors


def _across(units: Tensor, values: Tensor) -> Tensor:
    """Return the index of these units in all parts."""
    return units[:, None].expand(-1, values.shape[1], -1)


def _largest(values: Tensor) -> Tensor:
    return values.abs().amax(1, keepdim=True).clamp_min(TINY)
