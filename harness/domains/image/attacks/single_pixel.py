"""The single-pixel attack."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from harness.attacks.black_box.base import LabelAttack
from harness.core.budgets import UNBUDGETED
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.fields import Queries
from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import Threat
from harness.protocol.traits import Method, Traits

CANDIDATES_PER_CALL = 256


class SinglePixel(LabelAttack):
    """The single-pixel attack sets one pixel to black, and then to white, at random positions.

    Each repeat draws its own positions. A sample's repeats try theirs in one shared random order, so a candidate that
    several of them hold is classified once.

    Narodytska and Kasiviswanathan 2016, "Simple Black-Box Adversarial Perturbations for Deep Networks",
    https://arxiv.org/abs/1612.06299

    Args:
        eps: The attack changes one pixel, whatever the budget. Default: 1.
        positions: How many positions a repeat may try.
    """

    kind = "single_pixel"
    positions: Queries = 1000

    @property
    def traits(self) -> Traits:
        method = Method(query_limit=self.queries, largest_budget=1)
        return Traits(norm="l0", access="labels", targeted=self.targeted, method=method)

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        if budget not in (0, 1, UNBUDGETED):
            raise HarnessError(
                f"single_pixel changes one pixel, so its budget is 1, not {budget:g}. "
                "Leave the budget out; attack.positions sets how many pixels it tries."
            )
        return min(budget, 1.0)

    def most_queries(self, budget: float, draws: int) -> int | None:
        return min(self.queries or 2 * self.positions, 2 * self.positions)

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        best = batch.inputs.clone()
        queries = batch.filled(0)
        sample_ids = np.unique(batch.sample_ids)
        for done, sample_id in enumerate(sample_ids, start=1):
            rows = np.flatnonzero(batch.sample_ids == sample_id).tolist()
            best[rows], queries[rows] = self._search(model, batch, rows)
            batch.report(done / len(sample_ids))
        yield Proposal(best, queries)

    def _search(self, model: Classifier, batch: AttackBatch, rows: list[int]) -> tuple[Tensor, Tensor]:
        """Attack one sample in all of its repeats."""
        image = batch.inputs[rows[0]]
        goal = batch.goal[rows[:1]]
        positions, values, allowed = self._candidates(batch, rows)
        best = batch.inputs[rows]
        queries = allowed.sum(1)
        active = ActiveRows.all_of(best)
        for chunk in torch.arange(len(positions), device=image.device).split(CANDIDATES_PER_CALL):
            chunk = chunk[allowed[active.indices][:, chunk].any(0)]
            if not len(chunk):
                continue
            candidates = image.repeat(len(chunk), 1, 1, 1)
            candidates.flatten(2)[torch.arange(len(chunk)), :, positions[chunk]] = values[chunk, None]
            hits = allowed[:, chunk] & goal.reached(model.logits(candidates))
            for row in active.drop(hits[active.indices].any(1)).tolist():
                first = hits[row].nonzero()[0, 0]
                best[row] = candidates[first]
                queries[row] = allowed[row, : chunk[first] + 1].sum()
        return best, queries

    def _candidates(self, batch: AttackBatch, rows: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Positions and values in the order of trying, and which of them each repeat may try."""
        pixels = batch.inputs[rows[0]].flatten(1)
        order = keyed_seeds(batch.sample_seeds[rows[0]], np.arange(pixels.shape[1])).argsort()
        lots = keyed_seeds(batch.seeds[rows, None], order)
        last = min(self.positions, len(order)) - 1
        drawn = lots <= np.partition(lots, last, axis=1)[:, last, None]

        positions = torch.from_numpy(order.repeat(2)).to(pixels.device)
        values = pixels.new_tensor([batch.bounds.low, batch.bounds.high]).repeat(len(order))
        changes = (pixels[:, positions] != values).any(0)
        allowed = torch.from_numpy(drawn.repeat(2, axis=1)).to(pixels.device)
        allowed = allowed[:, changes]
        if self.queries:
            allowed &= allowed.cumsum(1) <= self.queries
        return positions[changes], values[changes], allowed
