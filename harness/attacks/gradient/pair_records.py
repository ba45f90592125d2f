"""How near each (sample, class) pair has come to breaking, and which pairs deserve more runs."""

import torch
from torch import Tensor

from harness.attacks.gradient.round import Round
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.distances import TINY, per_row
from harness.protocol.goal import Goal

# A row of a random model leaves the race once its point has fooled this many draws in a row.
CONFIRMING_DRAWS = 20
# A few runs may agree by chance, so a row keeps this share of the reach that earlier ones gave it.
KEPT_REACH = 0.25


class PairRecords:
    """A pair's lead is the goal's margin by way of its class, so a row breaks when a lead becomes positive."""

    def __init__(self, model: Classifier, batch: AttackBatch) -> None:
        self._model = model
        self._batch = batch
        clean_logits = torch.stack([model.logits(batch.inputs) for _ in range(model.draws)]).mean(0)
        self._clean_leads = finite_leads(clean_logits, batch.goal)
        # Per row and class, the highest lead at any point so far.
        self._best_leads = self._clean_leads.clone()
        # Per row, the best point at which a run has ended, and the highest lead there.
        self.points = batch.inputs.clone()
        self._point_leads = torch.full_like(self._best_leads[:, 0], -torch.inf)
        self.fooled = batch.filled(False)
        self.queries = batch.filled(model.draws)
        # Per row, the share of its clean margin that all further search might still close. Where runs from other
        # starts all end alike, the terrain has one summit, and longer runs gain little more.
        self.reaches = torch.full_like(self._point_leads, torch.inf)

    def closed(self) -> Tensor:
        """Return, per row, the largest share of a clean margin that has been closed."""
        return self._closed_shares().amax(1)

    def closed_by(self, leads: Tensor) -> Tensor:
        """Return the share of each row's smallest clean margin that a point with this highest lead closes."""
        return 1 - leads / self._clean_leads.amax(1).clamp_max(-TINY)

    def _closed_shares(self) -> Tensor:
        return self._shares(self._best_leads).nan_to_num(-torch.inf)

    def _shares(self, leads: Tensor) -> Tensor:
        return 1 - leads / self._clean_leads.clamp_max(-TINY)

    def _entrants(self, plan: Round, among: Tensor) -> Tensor:
        """Return, per row and class, whether the pair takes part."""
        rivals = self._best_leads.topk(min(plan.rivals, self._best_leads.shape[1] - 1)).indices
        is_rival = torch.zeros_like(self._best_leads, dtype=torch.bool).scatter_(1, rivals, True)
        shares = self._closed_shares()
        best = shares.amax(1)
        is_near = shares >= (best - plan.behind).clamp_min(plan.closed)[:, None]
        is_in_reach = 1 - best <= self.reaches + plan.least_reach
        return is_rival & is_near & (among & ~self.fooled & is_in_reach)[:, None]

    def _keep_reaches(self, plan: Round, before: Tensor, lowest: Tensor) -> None:
        """Per pair, `before` is the best lead before the round, and `lowest` the lowest at which a run of it ended."""
        shares = self._closed_shares()
        leading = shares.argmax(1, keepdim=True)
        spreads = (shares - self._shares(lowest.minimum(before))).gather(1, leading)[:, 0]
        least = KEPT_REACH * self.reaches.nan_to_num(posinf=0)
        # A random model's leads are noisy themselves.
        is_known = lowest.gather(1, leading)[:, 0].isfinite() & (not self._model.random)
        self.reaches = (plan.spreads * spreads).maximum(least).where(is_known, self.reaches)

    def _record(self, rows: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each point's highest lead, and whether it breaks its row."""
        goal = self._batch.goal[rows]
        leads = finite_leads(logits, goal)
        self._best_leads.scatter_reduce_(0, rows[:, None].expand_as(leads), leads, "amax")
        self.queries.index_add_(0, rows, torch.full_like(rows, self._model.draws))
        # On a random model, a few lucky draws prove nothing.
        hits = goal.reached(logits) & (not self._model.random)
        self.fooled |= counts(rows, hits, len(self.fooled)) > 0
        return leads.amax(1), hits

    def _keep_best(self, rows: Tensor, points: Tensor, merits: Tensor) -> None:
        """Each row takes the first of its best points, if that beats the one it has."""
        best = self._point_leads.scatter_reduce(0, rows, merits, "amax")
        last = len(rows) - 1
        positions = torch.arange(len(rows), device=rows.device).where(merits == best[rows], last)
        first = torch.full_like(self.queries, last).scatter_reduce_(0, rows, positions, "amin")
        improved = per_row((best > self._point_leads)[rows], points)
        self.points[rows] = points[first[rows]].where(improved, self.points[rows])
        self._point_leads = best

    def _confirm(self) -> None:
        if not self._model.random:
            return
        rows = ((self._point_leads > 0) & ~self.fooled).nonzero()[:, 0]
        if len(rows):
            draws = [
                self._batch.goal[rows].reached(self._model.logits(self.points[rows])) for _ in range(CONFIRMING_DRAWS)
            ]
            self.fooled[rows] = torch.stack(draws).all(0)
            self.queries[rows] += CONFIRMING_DRAWS


def finite_leads(logits: Tensor, goal: Goal) -> Tensor:
    """Return the goal's leads, with minus infinity throughout a row whose logits are not finite."""
    return goal.leads(logits).where(logits.isfinite().all(1, keepdim=True), -torch.inf)


def counts(rows: Tensor, flags: Tensor, total: int) -> Tensor:
    """Return, per row of the batch, how many of its pairs are flagged."""
    return rows.new_zeros(total).index_add_(0, rows, flags.long())
