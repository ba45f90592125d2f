"""A black-box search over valid rows."""

from dataclasses import replace

import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.core.budgets import COST
from harness.core.fields import Queries
from harness.domains.table.attacks.asking import SPARE_ROUNDS, Asking
from harness.domains.table.attacks.base import Found, RowAttack
from harness.domains.table.attacks.cheapest import SHARE_BEFORE_UNDOING, find_cheapest
from harness.domains.table.attacks.usual_values import UsualValues, sorted_values
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

# How many features each candidate of a round changes. The first one merges the last round's gains instead.
SIZES = (0, *[1] * 8, *[2] * 5, *[3] * 4, 4, 4, 6, 8, 12, 20, 10_000)
# A row that gains nothing for this many rounds begins again from a random point.
PATIENCE = 12
# A feature that has moved the scores is drawn this many times as often.
FOCUS = 4
# The shares of the changes that go to an end of the box, to any point in it, and back to the clean value. The others
# take a value that the data has.
END_SHARE, UNIFORM_SHARE, UNDO_SHARE = 0.2, 0.15, 0.1
# After this many rounds, a row whose answers were all the same is taken to have no scores to climb.
FLAT_ROUNDS = 8


class Search(RowAttack):
    """Climbs the model's margin by random changes, most of them to values that the data has.

    Only valid rows are sent to the model. On one that returns labels alone, it is a random walk. In the norm
    `cost` it goes on after a success, to make that cheaper.

    Args:
        queries: The hard limit per row.
        targeted: Aim each row at a random other class.
        norm: See `RowAttack`.
    """

    kind = "search"
    revision = 2
    queries: Queries = 2000
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        method = Method(query_limit=self.queries, may_run_out=True)
        return Traits(
            norm=self.norm,
            access="scores",
            least_access="labels",
            targeted=self.targeted,
            method=method,
        )

    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found:
        asking = Asking(model, batch.goal, region, self.queries, doubts_luck=False)
        if self.norm == COST:
            asking.allow(SHARE_BEFORE_UNDOING)
            find_cheapest(asking, batch, self.queries)
            return asking.found()
        rows = climb(asking, batch, self.queries, leaves_flat_rows=False)
        return replace(asking.found(), rows=rows)


def climb(asking: Asking, batch: AttackBatch, queries: int, *, leaves_flat_rows: bool) -> Tensor:
    """Returns where each row ended. `queries` is the most that any row may have left."""
    state = _Climb(asking, batch, asks_clean=queries > 1)
    active = ActiveRows(asking.goes_on)
    rounds = SPARE_ROUNDS * queries // len(SIZES) + 1
    for number in range(rounds):
        if not active:
            break
        state.step(active, number)
        active.keep(asking.goes_on[active.indices])
        if leaves_flat_rows and number + 1 == FLAT_ROUNDS:
            active.drop(asking.is_flat[active.indices])
        batch.report(active.progress(min(1, SPARE_ROUNDS * number / rounds)))
    return state.rows


class _Climb:
    """The state of every row's search."""

    def __init__(self, asking: Asking, batch: AttackBatch, *, asks_clean: bool) -> None:
        self._asking = asking
        self._batch = batch
        self._region = region = asking.region
        self._asks_clean = asks_clean
        self._usual = UsualValues(sorted_values(batch), region.low, region.high)
        self.rows = region.clean[:, 0].clone()
        self._merged = self.rows.clone()
        self._loss = torch.full((len(batch),), -torch.inf)
        self._idle = torch.zeros(len(batch), dtype=torch.long)
        self._matters = torch.zeros_like(self.rows, dtype=torch.bool)

    def step(self, active: ActiveRows, number: int) -> None:
        rows = active.indices
        region = self._region[rows]
        current = self.rows[rows, None]
        restarts = self._idle[rows] >= PATIENCE
        before = self._loss[rows].masked_fill(restarts, -torch.inf)
        candidates = self._candidates(active, number, restarts)
        changed = (candidates - current).abs() > 0
        # The first round asks about the clean row too, unless that would take the only query.
        asks_clean = before.isinf()[:, None] & _first(candidates) & self._asks_clean
        wanted = region.contains(candidates) & (changed.any(2) | asks_clean)
        losses, fooled, is_asked = self._asking.ask(rows, candidates, wanted)

        best = losses.masked_fill(fooled, torch.inf).argmax(1)
        best_loss = losses.gather(1, best[:, None])[:, 0]
        # An equal loss is taken too, since trees are flat in most places.
        moves = (best_loss >= before) & is_asked.any(1) & best_loss.isfinite()
        chosen = candidates[torch.arange(len(rows)), best]
        self.rows[rows] = chosen.where(moves[:, None], current[:, 0])
        self._loss[rows] = best_loss.where(moves, self._loss[rows])
        self._idle[rows] = (self._idle[rows] + 1).masked_fill(best_loss > before, 0)

        base = before.where(before.isfinite() | restarts, losses[:, 0])
        gains = (losses - base[:, None]).nan_to_num(0, 0, 0)
        self._matters[rows] |= (changed & (gains != 0)[:, :, None] & (changed.sum(2, keepdim=True) <= 2)).any(1)
        gain, source = (gains[:, :, None] * changed).max(1)
        merged = candidates.gather(1, source[:, None])[:, 0]
        self._merged[rows] = merged.where(gain > 0, self.rows[rows])

    def _candidates(self, active: ActiveRows, number: int, restarts: Tensor) -> Tensor:
        rows = active.indices
        region = self._region[rows]
        current = self.rows[rows, None]
        like = current.expand(-1, len(SIZES), -1)
        seeds = active.of(self._batch.seeds)
        order, way, place, keep = (uniform_rows(seeds, 4 * number + draw, like).double() for draw in range(4))

        weights = region.movable * (1 + (FOCUS - 1) * self._matters[rows, None])
        # The largest of these keys are a weighted draw without replacement.
        keys = order.log() / weights
        sizes = torch.tensor(SIZES).expand(len(rows), -1).masked_fill(restarts[:, None], SIZES[-1])[:, :, None]
        largest = keys.topk(min(SIZES[-2], keys.shape[2]), 2).values
        least = largest.gather(2, (sizes - 1).clamp(0, largest.shape[2] - 1))
        is_drawn = ((keys >= least) | (sizes > SIZES[-2])) & (sizes > 0) & region.movable

        end = torch.where((current <= region.low) | ((place < 0.5) & (current < region.high)), region.high, region.low)
        within = region.low + place * (region.high - region.low + region.schema.is_whole)
        within = within.floor().where(region.schema.is_whole, within)
        usual, count = self._usual.at(rows, place), self._usual.count[rows]
        within = usual.where((way > END_SHARE + UNIFORM_SHARE) & (count > 1) & ~region.schema.is_category, within)
        values = end.where((way < END_SHARE) & ~region.schema.is_category, within)
        values = region.clean.where((way > 1 - UNDO_SHARE) & (current != region.clean), values)
        if region.norm == "l2":
            # The ball has room for only one change to an end of the box, so most are shortened.
            shorter = current + (values - current) * keep.square()
            values = shorter.where(~region.schema.is_category & (way < END_SHARE / 2), values)

        candidates = values.where(is_drawn, current)
        candidates[:, 0] = self._merged[rows].where(~restarts[:, None], candidates[:, 0])
        candidates = region.rounded(region.projected(candidates, keep + is_drawn))
        return region.repaired(candidates, current)


def _first(candidates: Tensor) -> Tensor:
    return torch.arange(candidates.shape[1]) == 0
