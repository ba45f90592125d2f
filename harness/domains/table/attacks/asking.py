"""The queries of a search on some rows, and the best that they have shown. Several stages may share them."""

import numpy as np
import torch
from torch import Tensor

from harness.core.budgets import COST
from harness.core.outcomes import Cause
from harness.domains import luck
from harness.domains.table.attacks.base import Found
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

# Invalid candidates cost no query, so rounds need a limit of their own: this many times those that are paid for.
SPARE_ROUNDS = 2


class Asking:
    """Each tensor has one entry a row. With `doubts_luck`, a random model's mistake must come again to count."""

    def __init__(self, model: Classifier, goal: Goal, region: Region, limit: int, *, doubts_luck: bool) -> None:
        self.model = model
        self.goal = goal.to("cpu")
        self.region = region
        self._limit = limit
        self._confirms = doubts_luck and model.random
        # A success, or else the valid row within the budget that came nearest to one.
        self.rows = region.clean[:, 0].clone()
        # In L2 the nearest mistake beyond the budget, in `cost` the cheapest of all, and its distance.
        self.nearest = self.rows.clone()
        self.nearest_sizes = torch.full((len(goal),), torch.inf, dtype=torch.float64)
        self.queries = torch.zeros(len(goal), dtype=torch.long)
        self.broken = torch.zeros(len(goal), dtype=torch.bool)
        # The solver has shown that there is no success, or in `cost` no cheaper one.
        self.proved = torch.zeros_like(self.broken)
        self.tried = torch.zeros_like(self.broken)
        self.unanswered = torch.zeros_like(self.broken)
        self._stop = self.queries + limit
        self._highest = torch.full((len(goal),), -torch.inf)
        self._lowest = -self._highest
        self._most_hits = torch.zeros_like(self.queries)

    def allow(self, share: float) -> None:
        """The next stage may spend this share of the queries that each row has left."""
        self._stop = self.queries + (share * (self._limit - self.queries)).ceil().long()

    @property
    def left(self) -> Tensor:
        """Return how many of the present stage's queries each row has left."""
        return self._stop - self.queries

    @property
    def is_open(self) -> Tensor:
        return ~(self.broken | self.proved) & self.region.movable[:, 0].any(1)

    @property
    def settled(self) -> Tensor:
        """See `Found.settled`."""
        return self.proved if self.region.norm == COST else self.broken | self.proved

    @property
    def goes_on(self) -> Tensor:
        return self.is_open & (self.left > 0)

    @property
    def may_get_cheaper(self) -> Tensor:
        """Return the rows that go on in `cost`, where a success ends only the search on a random model."""
        is_improvable = self.broken & ~self.proved & (self.nearest_sizes > 0) & (not self.model.random)
        return (self.is_open | is_improvable) & (self.left > 0)

    @property
    def is_flat(self) -> Tensor:
        """Return whether all answers within the budget have been the same."""
        return self._highest <= self._lowest

    def ask(self, rows: Tensor, candidates: Tensor, wanted: Tensor, counts: Tensor | bool = True) -> tuple[Tensor, ...]:
        """Return each candidate's loss, which is −inf without an answer, whether it fools the model, and if it was
        asked.

        Args:
            rows: The indices of the rows that the candidates belong to.
            candidates: Shaped (row, candidate, feature).
            wanted: Those to ask about, as far as the queries last. They must be valid.
            counts: Those that are within the budget.
        """
        is_asked = wanted & (wanted.cumsum(1) <= self.left[rows, None])
        losses, fooled = self._answers(rows, candidates, is_asked)
        counts = is_asked & counts
        if not self.tried[rows].all():
            self.tried[rows] |= (counts & ((candidates - self.region.clean[rows]).abs() > 0).any(2)).any(1)
        self.unanswered[rows] |= (counts & losses.isnan()).any(1)
        losses = losses.masked_fill(losses.isnan(), -torch.inf)
        self._note(rows, candidates, losses.masked_fill(~counts, -torch.inf), fooled & counts)
        if self.region.norm == COST or (self.region.norm == "l2" and (fooled & ~counts).any()):
            self.note_mistakes(rows, candidates, fooled)
        return losses, fooled, is_asked

    def note_mistakes(self, rows: Tensor, candidates: Tensor, fooled: Tensor) -> None:
        """Keep each row's nearest mistake. In `cost` it replaces a dearer success."""
        region = self.region[rows]
        sizes = region.schema.lengths(candidates, region.clean, region.norm)
        sizes, best = sizes.masked_fill(~fooled, torch.inf).min(1)
        nearer = sizes < self.nearest_sizes[rows]
        self.nearest[rows[nearer]], self.nearest_sizes[rows[nearer]] = candidates[nearer, best[nearer]], sizes[nearer]
        if region.norm == COST and not self.model.random:
            cheaper = rows[nearer & self.broken[rows]]
            self.rows[cheaper] = self.nearest[cheaper]

    def found(self) -> Found:
        causes = np.where(self.unanswered & self.is_open, Cause.NAN_OUTPUT, Cause.NONE).astype(np.int8)
        return Found(self.rows, self.queries, self.broken, causes, self.tried | self.proved)

    def _answers(self, rows: Tensor, candidates: Tensor, is_asked: Tensor) -> tuple[Tensor, Tensor]:
        losses = torch.full(is_asked.shape, -torch.inf)
        fooled = torch.zeros_like(is_asked)
        if is_asked.any():
            goal = self.goal[rows[:, None].expand_as(is_asked)[is_asked]]
            logits = self.model.logits(candidates[is_asked].to(self.model.device)).cpu()
            losses[is_asked] = goal.margin(logits).where(logits.isfinite().all(1), torch.nan)
            fooled[is_asked] = goal.reached(logits)
        self.queries[rows] += is_asked.sum(1)
        return losses, fooled

    def _note(self, rows: Tensor, candidates: Tensor, losses: Tensor, fooled: Tensor) -> None:
        fools = fooled.any(1)
        # A tie may fool the model with the same loss as one that does not.
        highest, best = losses.masked_fill(fools[:, None] & ~fooled, -torch.inf).max(1)
        chosen = candidates[torch.arange(len(rows)), best]
        hits = fools.long()
        if self._confirms:
            hits, fools = self._drawn_again(rows, chosen, fools)
        most_hits = self._most_hits[rows]
        is_better = fools | (hits > most_hits) | ((most_hits == 0) & (highest > self._highest[rows]))
        is_better &= ~self.broken[rows]
        self.rows[rows[is_better]] = chosen[is_better]
        self.broken[rows] |= fools
        self._most_hits[rows] = most_hits.maximum(hits)
        self._highest[rows] = self._highest[rows].maximum(highest)
        self._lowest[rows] = self._lowest[rows].minimum(losses.where(losses.isfinite(), torch.inf).amin(1))

    def _drawn_again(self, rows: Tensor, chosen: Tensor, fools: Tensor) -> tuple[Tensor, Tensor]:
        """Return how often each fooled the model before it was given up, and whether it was kept to the end."""
        copies = chosen[:, None].expand(-1, luck.DRAWS_AT_ONCE, -1)
        hits = fools.long()
        for group in range(1, luck.GROUPS + 1):
            fools = fools & (self._limit - self.queries[rows] >= luck.DRAWS_AT_ONCE)
            hits += self._answers(rows, copies, fools[:, None].expand(copies.shape[:2]))[1].sum(1)
            fools &= hits > group * luck.DRAWS_AT_ONCE - luck.MISSES_ALLOWED
        return hits, fools
