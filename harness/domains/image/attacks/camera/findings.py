"""The questions that a search over parameters puts to the model, and the best answer that each row has had."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report

# Makes an image for each point, given the row that the point belongs to.
Draw = Callable[[Tensor, Tensor], Tensor]
# A success on a random model is asked again in these stages. It goes on to the next if most draws agree.
CONFIRMATIONS = (3, 13)
# A float32 holds so many exactly, and a half.
LOT_BITS = 22


class Findings:
    """A point is a row of parameters. Points are shaped (row, try, parameter), and `rows` index the batch.

    A random model has a row `fooled` only once all the confirming draws agree, since one draw may be luck.
    """

    def __init__(
        self, model: Classifier, batch: AttackBatch, draw: Draw, start: Tensor, limit: int, report: Report
    ) -> None:
        self.model, self.batch, self.limit = model, batch, limit
        self._draw, self._report = draw, report
        self.points = start
        # The margin of each row's point, or at least 1 for a success. On a random model, the share of draws that agree.
        self.merits = batch.filled(-torch.inf)
        self.fooled = batch.filled(False)
        self.queries = batch.filled(0)

    def can_ask(self, rows: Tensor, queries: int) -> Tensor:
        """Flag the rows that are not fooled, and have so many queries left."""
        return ~self.fooled[rows] & (self.queries[rows] + queries <= self.limit)

    def logits(self, rows: Tensor, points: Tensor, draws: int = 1, draw: Draw | None = None) -> Tensor:
        """Return the mean logits of so many draws. The images are made one batch at a time."""
        size, tries = self.model.rows_per_call, points.shape[1]
        columns = (rows.repeat_interleave(tries), points.flatten(0, 1))
        parts = []
        for owners, part in zip(*(column.split(size) for column in columns), strict=True):
            images = (draw or self._draw)(owners, part)
            answers = [self.model.logits(images) for _ in range(draws)]
            parts.append(answers[0] if draws == 1 else torch.stack(answers).mean(0))
        self.queries[rows] += tries * draws
        return torch.cat(parts).unflatten(0, points.shape[:2])

    def ask(self, rows: Tensor, points: Tensor, draws: int = 1) -> Tensor:
        """Ask about points within the budget, and return their leads."""
        return self.note(rows, points, self.logits(rows, points, draws))

    def leads(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Return `Goal.leads`, shaped as the logits. Those that are not finite lead nowhere."""
        goal = self.batch.goal[rows.repeat_interleave(logits.shape[1])]
        return goal.leads(logits.flatten(0, 1)).view_as(logits).where(logits.sum(2, True).isfinite(), -torch.inf)

    def note(self, rows: Tensor, points: Tensor, logits: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Keep each row's best point, of those that are `allowed`, and return all the leads."""
        leads = self.leads(rows, logits)
        merits, best = (leads.amax(2) if allowed is None else leads.amax(2).where(allowed, -torch.inf)).max(1)
        each = torch.arange(len(rows), device=rows.device)
        chosen = points[each, best]
        # A tie may be a success too, and a success outranks every other point.
        merits = merits + (self.batch.goal[rows].reached(logits[each, best]) & (merits >= 0))
        if self.model.random:
            merits = self._confirmed(rows, chosen, merits)
        better = merits > self.merits[rows]
        self.points[rows] = chosen.where(better[:, None], self.points[rows])
        self.merits[rows] = merits.where(better, self.merits[rows])
        self.fooled[rows] |= merits >= 1
        return leads

    def lots(self, rows: Tensor, *shape: int, key: tuple[str, int]) -> Tensor:
        """Return a few numbers for each row that are uniform in (0, 1), and depend on its seed and the key alone."""
        seeds = keyed_seeds(self.batch.seeds[rows.cpu().numpy(), None], *key, np.arange(math.prod(shape)))
        lots = ((seeds >> (64 - LOT_BITS)).astype(np.float32) + 0.5) / 2**LOT_BITS
        return torch.from_numpy(lots).view(len(rows), *shape).to(rows.device)

    def report(self) -> None:
        self._report(float((self.queries / self.limit).clamp_max(1).masked_fill(self.fooled, 1).mean()))

    def proposal(self, change: Tensor, no_start: Tensor | bool = False) -> Proposal:
        return Proposal(change, self.queries, no_start=no_start, claimed=self.fooled & (not self.model.random))

    def _confirmed(self, rows: Tensor, points: Tensor, merits: Tensor) -> Tensor:
        """Replace the merit of each success by the share of fresh draws that agree."""
        is_open = merits >= 1
        merits = merits.masked_fill(is_open, 0)
        for draws in CONFIRMATIONS:
            asked = (is_open & self.can_ask(rows, draws)).nonzero()[:, 0]
            if not len(asked):
                break
            logits = self.logits(rows[asked], points[asked, None].expand(-1, draws, -1))
            agreed = self.batch.goal[rows[asked]].repeated(draws).reached(logits.flatten(0, 1)).view(-1, draws).sum(1)
            merits[asked] += agreed
            is_open = torch.zeros_like(is_open).index_put_((asked,), 2 * agreed > draws)
        return merits.where(merits <= 0, merits / sum(CONFIRMATIONS))
