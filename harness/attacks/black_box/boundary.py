"""The Boundary attack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from harness.attacks.black_box.base import LabelAttack
from harness.attacks.black_box.starts import BISECTIONS, NOISE_SAMPLES, blend_towards_originals, find_starts
from harness.attacks.noise import gaussian_rows
from harness.core.budgets import UNBUDGETED
from harness.core.fields import MAX_STEPS, NonNegativeCount, Positive, at_most
from harness.models.classifier import Classifier
from harness.protocol.batch import POOL_SIZE, AttackBatch, Proposal
from harness.protocol.distances import L2
from harness.protocol.goal import Goal
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import Box
from harness.protocol.traits import Method, Traits

# Every tenth step also tests its sideways half alone, and lets finished rows leave.
CHECK_EVERY = 10
ADAPT_EVERY = 50
ADAPTATION = 1.5
MAX_SOURCE_STEP = 0.5
CONVERGED_SOURCE_STEP = 1e-7


class Boundary(LabelAttack):
    """The Boundary attack walks at random along the decision boundary, from a misclassified start towards the original.

    Each step moves sideways on the sphere around the original, then inwards. Both step sizes are shares of the current
    distance, and adapt per row.

    Brendel, Rauber and Bethge 2018, "Decision-Based Adversarial Attacks: Reliable Attacks Against Black-Box Machine
    Learning Models", https://arxiv.org/abs/1712.04248

    Args:
        eps: The budget in L2. `inf` stops at the misclassified start. Default: the dataset's for this attack.
        steps: How many steps the walk takes.
        spherical_step: The first size of the step sideways, as a share of the distance to the original.
        source_step: The first size of the step inwards, as a share of that distance.
    """

    kind = "boundary"
    request_keys = ("eps", "curve", "stop_early")
    steps: Annotated[NonNegativeCount, at_most(MAX_STEPS)] = 5000
    spherical_step: Positive = 0.01
    source_step: Annotated[float, Field(gt=0, le=MAX_SOURCE_STEP)] = 0.01

    @property
    def traits(self) -> Traits:
        method = Method(starts_adversarial=True, stops_early=True, query_limit=self.queries)
        return Traits(
            norm="l2",
            access="labels",
            targeted=self.targeted,
            minimises=True,
            needs_pool=True,
            method=method,
        )

    def most_queries(self, budget: float, draws: int) -> int | None:
        return self.queries or POOL_SIZE + NOISE_SAMPLES + BISECTIONS + _cost(self.steps)

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        (stop,) = budgets
        starts = find_starts(model, batch, self.queries)
        if stop != UNBUDGETED:
            starts = blend_towards_originals(model, batch, starts)
        best = starts.inputs.flatten(1).clone()
        queries = starts.queries.clone()
        active = ActiveRows(starts.found)
        walk = _Walk.begin(self, batch.only(active), best[active.indices])
        for step in range(self.steps + 1):
            if step % CHECK_EVERY == 0 or step == self.steps:
                done = (walk.distance <= stop) | (walk.source_step < CONVERGED_SOURCE_STEP) | (step == self.steps)
                if self.queries:
                    done |= queries[active.indices] + _cost(step + CHECK_EVERY) > self.queries
                if done.any():
                    finished = active.drop(done)
                    best[finished] = walk.points[done]
                    queries[finished] += _cost(step)
                    walk = walk.keeping(~done)
                if not active:
                    break
                batch.report(active.progress(step / self.steps))
            walk.advance(model, step + 1, batch.inputs.shape[1:])
        # The walk never leaves the misclassified region.
        yield Proposal(best.view_as(batch.inputs), queries, no_start=~starts.found, claimed=starts.found)


@dataclass
class _Walk:
    """The state of the rows that are still walking, flattened."""

    bounds: Box
    seeds: NDArray[np.uint64]
    originals: Tensor
    goal: Goal
    points: Tensor
    distance: Tensor
    spherical_step: Tensor
    source_step: Tensor
    spherical_hits: Tensor
    full_hits: Tensor

    @classmethod
    def begin(cls, attack: Boundary, batch: AttackBatch, points: Tensor) -> Self:
        originals = batch.inputs.flatten(1)
        zeros = points.new_zeros(len(points))
        return cls(
            bounds=batch.bounds,
            seeds=batch.seeds,
            originals=originals,
            goal=batch.goal,
            points=points,
            distance=L2.lengths(points - originals),
            spherical_step=zeros + attack.spherical_step,
            source_step=zeros + attack.source_step,
            spherical_hits=zeros.clone(),
            full_hits=zeros.clone(),
        )

    def keeping(self, kept: Tensor) -> Self:
        tensors: dict[str, Any] = {
            name: value[kept] for name, value in vars(self).items() if isinstance(value, Tensor | Goal)
        }
        return replace(self, seeds=self.seeds[kept.cpu().numpy()], **tensors)

    def advance(self, model: Classifier, step: int, shape: torch.Size) -> None:
        sideways = self._sideways(gaussian_rows(self.seeds, step, self.points))
        if step % CHECK_EVERY == 0:
            self.spherical_hits += self.goal.reached(model.logits(sideways.view(-1, *shape)))
        # Clipping to the bounds has already covered part of the way inwards.
        offset = sideways.sub_(self.originals)
        clipped_distance = offset.norm(dim=1)
        distance = torch.minimum(clipped_distance, self.distance * (1 - self.source_step))
        candidates = self.bounds.clip_(offset.mul_((distance / clipped_distance)[:, None]).add_(self.originals))

        fooled = self.goal.reached(model.logits(candidates.view(-1, *shape)))
        accepted = fooled.nonzero()[:, 0]
        self.points.index_copy_(0, accepted, candidates.index_select(0, accepted))
        self.distance = distance.where(fooled, self.distance)
        self.full_hits += fooled
        if step % ADAPT_EVERY == 0:
            self._adapt()

    def _sideways(self, noise: Tensor) -> Tensor:
        """Step orthogonally to the offset, and back onto the sphere. Overwrites `noise`."""
        offset = self.points - self.originals
        parallel = torch.linalg.vecdot(noise, offset) / self.distance.square()
        noise.addcmul_(offset, parallel[:, None], value=-1)
        length = self.spherical_step * self.distance / noise.norm(dim=1).clamp_min(1e-12)
        back_onto_sphere = (1 + self.spherical_step.square()).sqrt()
        offset.addcmul_(noise, length[:, None]).div_(back_onto_sphere[:, None])
        return self.bounds.clip_(offset.add_(self.originals))

    def _adapt(self) -> None:
        sideways = _factor(self.spherical_hits / (ADAPT_EVERY // CHECK_EVERY), low=0.2, high=0.5)
        inwards = _factor(self.full_hits / ADAPT_EVERY, low=0.1, high=0.25)
        self.spherical_step = (self.spherical_step * sideways).clamp_max(1)
        self.source_step = (self.source_step * sideways * inwards).clamp_max(MAX_SOURCE_STEP)
        self.spherical_hits.zero_()
        self.full_hits.zero_()


def _cost(steps: int) -> int:
    """Return the queries that a row spends on this many steps."""
    return steps + steps // CHECK_EVERY


def _factor(success_rate: Tensor, *, low: float, high: float) -> Tensor:
    """Lengthen a step that often succeeds, and shorten one that rarely does."""
    factor = torch.where(success_rate < low, 1 / ADAPTATION, 1.0)
    return factor.masked_fill_(success_rate > high, ADAPTATION)
