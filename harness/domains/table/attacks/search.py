"""A black-box search over valid rows."""

import numpy as np
import torch
from torch import Tensor

from harness.attacks.batch import AttackBatch
from harness.attacks.gradients import margin_loss
from harness.attacks.method import Method
from harness.attacks.noise import uniform_rows
from harness.attacks.rows import ActiveRows
from harness.attacks.traits import Traits
from harness.core.fields import Queries
from harness.core.outcomes import Cause
from harness.domains.table.attacks.base import Found, RowAttack
from harness.domains.table.attacks.region import Region
from harness.models.classifier import Classifier
from harness.models.goals import reached

# How many features each candidate of a round changes. The first one merges the last round's gains instead.
SIZES = (0, *[1] * 8, *[2] * 5, *[3] * 4, 4, 4, 6, 8, 12, 20, 10_000)
# A row that gains nothing for this many rounds begins again from a random point.
PATIENCE = 12
# Invalid candidates cost no query, so the rounds need a limit of their own: this many times those that are paid for.
SPARE_ROUNDS = 2
# A feature that has moved the scores is drawn this many times as often.
FOCUS = 4
# The shares of the changes that go to an end of the box, to any point in it, and back to the clean value. The others
# take a value that the data has.
END_SHARE, UNIFORM_SHARE, UNDO_SHARE = 0.2, 0.15, 0.1
# Of the data's own values, at most this many rows are drawn from.
VALUE_ROWS = 1000


class Search(RowAttack):
    """Climbs the model's margin by random changes, most of them to values that the data has.

    Only valid rows are sent to the model. On one that returns labels alone, it is a random walk.

    Args:
        queries: The hard limit per row.
        targeted: Aim each row at a random other class.
        norm: See `RowAttack`.
    """

    kind = "search"
    queries: Queries = 2000
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        method = Method(query_limit=self.queries, may_run_out=True)
        return Traits(
            norm=self.norm,
            access="scores",
            least_access="labels",
            inputs="table",
            targeted=self.targeted,
            method=method,
        )

    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found:
        climb = _Climb(model, batch, region, self.queries)
        active = ActiveRows(region.movable[:, 0].any(1))
        rounds = SPARE_ROUNDS * self.queries // len(SIZES) + 1
        for number in range(rounds):
            if not active:
                break
            climb.step(active, number)
            active.drop((climb.broken | (climb.queries >= self.queries))[active.indices])
            batch.report(active.progress(min(1, SPARE_ROUNDS * number / rounds)))
        causes = np.where(climb.unanswered & ~climb.broken, Cause.NAN_OUTPUT, Cause.NONE).astype(np.int8)
        return Found(climb.rows, climb.queries, climb.broken, causes, climb.tried)


class _Climb:
    """The state of every row's search."""

    def __init__(self, model: Classifier, batch: AttackBatch, region: Region, query_limit: int) -> None:
        assert batch.split is not None
        self._model = model
        self._batch = batch
        self._region = region
        self._query_limit = query_limit
        spread = np.linspace(0, len(batch.split) - 1, min(len(batch.split), VALUE_ROWS), dtype=np.int64)
        self._values = torch.from_numpy(batch.split.inputs(spread)).nan_to_num(torch.inf).sort(0).values
        # Per row and feature: which of those values lie in its box.
        columns = self._values.T.contiguous()
        first = torch.searchsorted(columns, region.low[:, 0].T.contiguous())
        last = torch.searchsorted(columns, region.high[:, 0].T.contiguous(), right=True)
        self._first_value, self._value_count = first.T[:, None], (last - first).T[:, None]
        self.rows = region.clean[:, 0].clone()
        self._merged = self.rows.clone()
        self._loss = torch.full((len(batch),), -torch.inf)
        self._idle = torch.zeros(len(batch), dtype=torch.long)
        self._matters = torch.zeros_like(self.rows, dtype=torch.bool)
        self.queries = torch.zeros(len(batch), dtype=torch.long)
        self.broken = torch.zeros(len(batch), dtype=torch.bool)
        self.tried = torch.zeros(len(batch), dtype=torch.bool)
        self.unanswered = torch.zeros(len(batch), dtype=torch.bool)

    def step(self, active: ActiveRows, number: int) -> None:
        rows = active.indices
        region = self._region[rows]
        current = self.rows[rows, None]
        restarts = self._idle[rows] >= PATIENCE
        before = self._loss[rows].masked_fill(restarts, -torch.inf)
        candidates = self._candidates(active, number, restarts)
        changed = (candidates - current).abs() > 0
        # The first round asks about the clean row too, unless that would take the only query.
        asks_clean = before.isinf()[:, None] & _first(candidates) & (self._query_limit > 1)
        is_asked = region.contains(candidates) & (changed.any(2) | asks_clean)
        is_asked &= is_asked.cumsum(1) <= (self._query_limit - self.queries[rows])[:, None]
        self.tried[rows] |= (is_asked & ((candidates - region.clean).abs() > 0).any(2)).any(1)
        losses, fooled = self._ask(rows, candidates, is_asked)

        best = losses.masked_fill(fooled, torch.inf).argmax(1)
        best_loss = losses.gather(1, best[:, None])[:, 0]
        # An equal loss is taken too, since trees are flat in most places.
        moves = (best_loss >= before) & is_asked.any(1) & best_loss.isfinite()
        chosen = candidates[torch.arange(len(rows)), best]
        self.rows[rows] = chosen.where(moves[:, None], current[:, 0])
        self._loss[rows] = best_loss.where(moves, self._loss[rows])
        self._idle[rows] = (self._idle[rows] + 1).masked_fill(best_loss > before, 0)
        self.broken[rows] = fooled.any(1)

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
        # A skewed feature has most of its splits where it has most of its values.
        first, count = self._first_value[rows], self._value_count[rows]
        positions = (first + place * count).long().clamp_max(len(self._values) - 1)
        usual = self._values.gather(0, positions.flatten(0, 1)).view_as(place)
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

    def _ask(self, rows: Tensor, candidates: Tensor, is_asked: Tensor) -> tuple[Tensor, Tensor]:
        """Each candidate's loss, and whether it fools the model."""
        losses = torch.full(is_asked.shape, -torch.inf)
        fooled = torch.zeros_like(is_asked)
        if is_asked.any():
            goals = self._batch.goals.cpu()[rows, None].expand_as(is_asked)[is_asked]
            logits = self._model.logits(candidates[is_asked].to(self._model.device)).cpu()
            losses[is_asked] = margin_loss(logits, goals).where(logits.isfinite().all(1), torch.nan)
            fooled[is_asked] = reached(logits, goals)
        self.queries[rows] += is_asked.sum(1)
        self.unanswered[rows] |= losses.isnan().any(1)
        return losses.masked_fill(losses.isnan(), -torch.inf), fooled


def _first(candidates: Tensor) -> Tensor:
    return torch.arange(candidates.shape[1]) == 0
