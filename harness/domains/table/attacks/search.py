"""A black-box search over valid rows."""

from dataclasses import replace

import numpy as np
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
    """Climbs the model's margin by random changes that keep the row valid, most of them to values that the data has. On
    labels alone, the search is a random walk.

    In the norm `cost` it goes on after a success, to make that cheaper.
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
        changed = (candidates - current).abs_() > 0
        changes = changed.sum(2, dtype=torch.int32)
        # The first round asks about the clean row too, unless that would take the only query.
        asks_clean = before.isinf()[:, None] & _first(candidates) & self._asks_clean
        wanted = region.contains(candidates) & ((changes > 0) | asks_clean)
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
        owners, tries = ((gains != 0) & (changes <= 2)).nonzero(as_tuple=True)
        self._matters.index_put_((rows[owners],), changed[owners, tries], accumulate=True)
        self._merged[rows] = self.rows[rows]
        gaining = (gains > 0).any(1)
        self._merge(rows[gaining], candidates[gaining], gains[gaining, :, None] * changed[gaining])

    def _merge(self, rows: Tensor, candidates: Tensor, gains: Tensor) -> None:
        """Give each feature its value in the candidate that gained most by changing it."""
        gain, source = gains.max(1)
        self._merged[rows] = candidates.gather(1, source[:, None])[:, 0].where(gain > 0, self.rows[rows])

    def _candidates(self, active: ActiveRows, number: int, restarts: Tensor) -> Tensor:
        rows = active.indices
        region = self._region[rows]
        current = self.rows[rows, None]
        candidates = current.repeat(1, len(SIZES), 1)
        seeds = active.of(self._batch.seeds)
        order, way, place, keep = (uniform_rows(seeds, 4 * number + draw, candidates) for draw in range(4))

        # Few cells are drawn, so only those get a value.
        owners, tries, features = self._drawn(rows, order, restarts)
        cells = (owners * len(SIZES) + tries) * candidates.shape[2] + features
        noise = (each.take(cells).double() for each in (way, place, keep))
        candidates.put_(cells, self._new_values(rows[owners], features, *noise))
        candidates[:, 0] = self._merged[rows].where(~restarts[:, None], candidates[:, 0])
        priority = keep.double()
        priority.put_(cells, priority.take(cells) + 1)
        return region.repaired(region.rounded(region.projected(candidates, priority)), current)

    def _drawn(self, rows: Tensor, order: Tensor, restarts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the cells that get a new value: their position in `rows`, their candidate and their feature."""
        movable = self._region[rows].movable
        columns = movable.any(0)[0].nonzero()[:, 0]
        weights = (movable * (1 + (FOCUS - 1) * self._matters[rows, None]))[:, :, columns]
        # The largest of these keys are a weighted draw without replacement.
        keys = order[:, :, columns].double().log_().div_(weights.double())
        sizes = torch.tensor(SIZES).expand(len(rows), -1).masked_fill(restarts[:, None], SIZES[-1])
        ascending = torch.from_numpy(np.sort(keys.numpy()))
        least = ascending.gather(2, (len(columns) - sizes[:, :, None]).clamp(0, len(columns) - 1))
        least = least.masked_fill(sizes[:, :, None] == 0, torch.inf)
        owners, tries, places = ((keys >= least) & (weights > 0)).nonzero(as_tuple=True)
        return owners, tries, columns[places]

    def _new_values(self, rows: Tensor, features: Tensor, way: Tensor, place: Tensor, keep: Tensor) -> Tensor:
        """Each argument has an entry for each cell."""
        region, schema = self._region, self._region.schema
        cells = rows * len(schema.features) + features
        current, clean, low, high, count = (
            each.take(cells) for each in (self.rows, region.clean, region.low, region.high, self._usual.count)
        )
        is_whole, is_number = schema.is_whole[features], ~schema.is_category[features]
        end = torch.where((current <= low) | ((place < 0.5) & (current < high)), high, low)
        within = low + place * (high - low + is_whole)
        within = within.floor().where(is_whole, within)
        usual = self._usual.in_cells(rows, features, place)
        within = usual.where((way > END_SHARE + UNIFORM_SHARE) & (count > 1) & is_number, within)
        values = end.where((way < END_SHARE) & is_number, within)
        values = clean.where((way > 1 - UNDO_SHARE) & (current != clean), values)
        if region.norm != "l2":
            return values
        # The ball has room for only one change to an end of the box, so most are shortened.
        return (current + (values - current) * keep.square()).where(is_number & (way < END_SHARE / 2), values)


def _first(candidates: Tensor) -> Tensor:
    return torch.arange(candidates.shape[1]) == 0
