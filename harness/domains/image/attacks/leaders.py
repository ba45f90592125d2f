"""Each row's best point so far, for the searches on scores to share."""

import torch
from torch import Tensor

from harness.attacks.gradients import Loss
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.distances import per_row


class Leaders:
    """A row's point stays once it reaches the row's goal.

    With several `draws`, each answer is their mean. It may still be luck, so no row then counts as fooled.
    """

    def __init__(self, model: Classifier, batch: AttackBatch, loss: Loss, draws: int = 1) -> None:
        self.model = model
        self.batch = batch
        self._loss = loss
        self._draws = draws
        self.points = batch.inputs.clone()
        self.losses = batch.inputs.new_full((len(batch),), -torch.inf)
        self.fooled = batch.filled(False)
        self.queries = batch.filled(0)
        # How many answers gave exactly the loss of the row's point.
        self.ties = batch.filled(0)

    @property
    def answers(self) -> Tensor:
        return self.queries // self._draws

    def ask(self, rows: Tensor, points: Tensor) -> Tensor:
        """Return the logits of `points`, which are shaped (rows, tries, ...) and need not be within the budget."""
        self.queries[rows] += points.shape[1] * self._draws
        draws = [self.model.logits(points.flatten(0, 1)) for _ in range(self._draws)]
        return torch.stack(draws).mean(0).unflatten(0, points.shape[:2])

    def losses_of(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Return the losses of what `ask` gave. Outputs that are not finite are the worst there is."""
        goal = self.batch.goal[rows].repeated(logits.shape[1])
        losses = self._loss(logits.flatten(0, 1), goal).view(logits.shape[:2])
        losses = losses.where(logits.isfinite().all(2), -torch.inf)
        self.ties[rows] += (losses == self.losses[rows, None]).sum(1)
        return losses

    def offer(self, rows: Tensor, points: Tensor) -> Tensor:
        """Ask about points within the budget. Each row takes its best if that is better. Returns the losses."""
        logits = self.ask(rows, points)
        losses = self.losses_of(rows, logits)
        goal = self.batch.goal[rows].repeated(logits.shape[1])
        hits = goal.reached(logits.flatten(0, 1)).view_as(losses) & (self._draws == 1)
        merits, best = losses.masked_fill(hits, torch.inf).max(1)
        chosen = (torch.arange(len(rows), device=rows.device), best)
        better = (merits > self.losses[rows]) & ~self.fooled[rows]
        candidates = points[chosen]
        self.points[rows] = candidates.where(per_row(better, candidates), self.points.index_select(0, rows))
        self.losses[rows] = losses[chosen].where(better, self.losses[rows])
        self.fooled[rows] |= hits[chosen]
        return losses

    def unbroken(self, among: Tensor) -> Tensor:
        """Return the indices of these rows, which are flags, that are still in play."""
        return (among & ~self.fooled).nonzero()[:, 0]
