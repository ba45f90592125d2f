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

    def closed(self) -> Tensor:
        """Return, per row, the largest share of a clean margin that has been closed."""
        return self._closed_shares().amax(1)

    def closed_by(self, leads: Tensor) -> Tensor:
        """Return the share of each row's smallest clean margin that a point with this highest lead closes."""
        return 1 - leads / self._clean_leads.amax(1).clamp_max(-TINY)

    def _closed_shares(self) -> Tensor:
        shares = 1 - self._best_leads / self._clean_leads.clamp_max(-TINY)
        return shares.nan_to_num(-torch.inf)

    def _entrants(self, plan: Round, among: Tensor) -> Tensor:
        """Return, per row and class, whether the pair takes part."""
        rivals = self._best_leads.topk(min(plan.rivals, self._best_leads.shape[1] - 1)).indices
        is_rival = torch.zeros_like(self._best_leads, dtype=torch.bool).scatter_(1, rivals, True)
        return is_rival & (self._closed_shares() >= plan.closed) & (among & ~self.fooled)[:, None]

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
