"""The model as another author's attack gets it. A watch on its calls tells whether the attack tested each row."""

import heapq
import random
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradients import unusable
from harness.core.budgets import within
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, unchanged_causes
from harness.protocol.goal import Goal
from harness.protocol.threat import DistanceThreat

# Of the queries on texts or rows, a random sample of this many chunks is kept.
QUERIES_PER_CHUNK = 32
MOST_CHUNKS = 2048


class WatchedModel:
    """A classifier for another library's attack. Averages a random model, and notes what the attack got from it.

    Rows can be told apart only in calls that hold all of them.
    """

    def __init__(self, model: Classifier, goal: Goal) -> None:
        self._model = model
        self._goal = goal
        self._blind: Tensor | None = None
        # Whether each gradient that was taken of only some rows had a usable row.
        self.partial_gradients: set[bool] = set()
        self.ever_fooled = torch.zeros(len(goal), dtype=torch.bool, device=model.device)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(self._note)
        if self._model.draws == 1:
            logits = self._model(inputs)
        else:
            logits = torch.stack([self._model(inputs) for _ in range(self._model.draws)]).mean(0)
        if len(inputs) == len(self._goal):
            self.ever_fooled = self.ever_fooled | self._goal.reached(logits.detach())
        return logits

    @property
    def took_whole_gradients(self) -> bool:
        return self._blind is not None

    def never_had_a_gradient(self) -> Tensor:
        return torch.zeros_like(self.ever_fooled) if self._blind is None else self._blind

    def _note(self, gradient: Tensor) -> None:
        blind = unusable(gradient)
        if len(blind) == len(self._goal):
            self._blind = blind if self._blind is None else self._blind & blind
        else:
            self.partial_gradients.add(not blind.all())


class WatchedForChanges(WatchedModel):
    """This watch also notes the rows of which the model is shown a changed form."""

    def __init__(self, model: Classifier, goal: Goal, clean: Tensor) -> None:
        super().__init__(model, goal)
        self._clean = clean.flatten(1)
        self._tried = torch.zeros(len(clean), dtype=torch.bool, device=clean.device)

    def __call__(self, inputs: Tensor) -> Tensor:
        logits = super().__call__(inputs)
        self._note_changes(inputs)
        return logits

    def _note_changes(self, queries: Tensor) -> None:
        """A query is a form of the row in its place if the call holds all rows, and otherwise of the nearest."""
        if self._tried.all() or not len(queries) or queries[0].numel() != self._clean.shape[1]:
            return
        queries = queries.detach().flatten(1).to(self._clean)
        if len(queries) == len(self._clean):
            self._tried |= (queries != self._clean).any(1)
            return
        distances = torch.cdist(queries, self._clean, compute_mode="donot_use_mm_for_euclid_dist")
        least = distances.amin(1, keepdim=True)
        self._tried |= ((distances == least) & (least > 0)).any(0)

    def causes(self, found: Tensor) -> NDArray[np.int8]:
        """Return `Proposal.causes` for the inputs that the attack returned."""
        return unchanged_causes(~self._tried & (found.flatten(1) == self._clean).all(1))


class WatchedSamples:
    """The model as a function of users' own samples, such as strings. The batch and the logits are on the CPU.

    A query counts as a try on each row from which it is a change within the budget, unless it is a clean sample.
    """

    def __init__(self, model: Classifier, batch: AttackBatch, budget: float) -> None:
        self._model = model
        self._batch = batch
        assert isinstance(batch.threat, DistanceThreat)
        self._threat = batch.threat
        self._budget = budget
        # A heap of each kept chunk's lot, number and queries.
        self._kept: list[tuple[float, int, Tensor]] = []
        self._chunks = 0
        self._lots = random.Random(0)

    def __call__(self, samples: Any) -> Tensor:
        batch = self._batch
        queries = batch.domain.from_user(
            samples, batch.inputs, by=f"A query of the attack {batch.attack_label}", any_count=True
        )
        for chunk in queries.split(QUERIES_PER_CHUNK):
            self._chunks += 1
            keep = heapq.heappush if len(self._kept) < MOST_CHUNKS else heapq.heappushpop
            keep(self._kept, (self._lots.random(), self._chunks, chunk.clone()))
        return self._model.logits(queries.to(self._model.device)).cpu()

    def causes(self, found: Tensor) -> NDArray[np.int8]:
        """Return `Proposal.causes` for the inputs that the attack returned."""
        distances = self._distances(found, self._batch.inputs)
        is_untried = distances == 0
        # Most attacks go through the rows in order, so the search for a row's try begins where the last one ended.
        chunks = deque(chunk for *_, chunk in sorted(self._kept, key=lambda kept: kept[1]))
        for row in np.flatnonzero(is_untried).tolist():
            for _ in range(len(chunks)):
                if self._holds_a_try(chunks[0], row):
                    is_untried[row] = False
                    break
                chunks.rotate(-1)
        causes = unchanged_causes(is_untried)
        causes[np.isinf(distances)] = self._threat.forbidden_cause
        return causes

    def _holds_a_try(self, queries: Tensor, row: int) -> bool:
        clean = self._batch.inputs
        sizes = self._distances(queries, clean[row].expand(len(queries), *clean.shape[1:]))
        changed = queries[torch.from_numpy((sizes > 0) & within(sizes, self._budget))]
        return any(self._distances(query.expand(len(clean), *query.shape), clean).all() for query in changed)

    def _distances(self, candidates: Tensor, originals: Tensor) -> NDArray[np.floating[Any]]:
        return self._threat.distances(candidates, originals).numpy()
