"""What an attack is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.dataset import Split
from harness.core.outcomes import Cause, Records
from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.distances import StepDistance
from harness.protocol.domain import Domain
from harness.protocol.goal import Flip, Goal
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import Box, ContinuousThreat, Threat
from harness.protocol.traits import Traits

# How many samples the pool holds, for an attack that needs one.
POOL_SIZE = 200
# Takes the share of the work that is done.
Report = Callable[[float], None]


@dataclass(frozen=True)
class Proposal:
    """An attack's best try for each row, at one budget."""

    # The threat makes the inputs of it. Unless the threat has parameters, it is the changed inputs themselves.
    change: Tensor
    queries: Tensor | int
    # Rows on which the attack could not work, so that only a success says something about the model.
    no_gradient: Tensor | bool = False
    no_start: Tensor | bool = False
    # Rows that the attack took for successes, and so searched no further. If one is none, it has not held either.
    claimed: Tensor | bool = False
    # Per row, the `Cause` of a failure that verification cannot see, such as `UNCHANGED` where no change was tried.
    causes: NDArray[np.int8] | None = None
    # See `core.outcomes.TRIAL`.
    settled: Tensor | bool = False
    # See `core.outcomes.TRIAL`. The protocol sets it.
    first_alarm: Tensor | int = 0


@dataclass(frozen=True)
class Certificates:
    """Each row's smoothed prediction or NO_PREDICTION, the bound on its probability, and its L2 radius."""

    predictions: NDArray[np.int64]
    bounds: NDArray[np.float64]
    radii: NDArray[np.float64]
    queries: int
    # Rows on which some draws had outputs that were not finite.
    nan_draws: NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class AttackBatch:
    """One row per sample and repeat. For an attack, only correctly classified ones."""

    inputs: Tensor
    labels: Tensor
    goal: Goal
    sample_ids: NDArray[np.int64]
    repeats: NDArray[np.int64]
    protocol_seed: int
    attack_label: str
    domain: Domain
    threat: Threat
    # The same samples for every model, for attacks that start from a misclassified one.
    pool: Tensor
    report: Report
    # The protocol's verdict on a proposal at a budget, for an attack that consists of others.
    verify: Callable[[Classifier, "AttackBatch", Proposal, Traits, float], Records]
    # The model that a transfer attack works on.
    source: Classifier | None = None
    split: Split | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def seeds(self) -> NDArray[np.uint64]:
        """Return one seed per row, whichever other rows the batch holds."""
        return keyed_seeds(self.protocol_seed, self.attack_label, self.repeats, self.sample_ids)

    @cached_property
    def sample_seeds(self) -> NDArray[np.uint64]:
        """Return seeds that are the same in all repeats of a sample."""
        return keyed_seeds(self.protocol_seed, self.attack_label, "sample", self.sample_ids)

    @property
    def truth(self) -> Tensor:
        """Return what an answer must match. See `Split.truth`."""
        return self.goal.truth if isinstance(self.goal, Flip) else self.labels

    @property
    def continuous_threat(self) -> ContinuousThreat:
        """Return the threat, for an attack on continuous inputs."""
        assert isinstance(self.threat, ContinuousThreat)
        return self.threat

    @property
    def bounds(self) -> Box:
        return self.continuous_threat.bounds

    @property
    def step_distance(self) -> StepDistance:
        """Return the threat's distance, for an attack that works only in norms with steps of a set length."""
        distance = self.continuous_threat.distance
        assert isinstance(distance, StepDistance)
        return distance

    def filled(self, value: float) -> Tensor:
        """Return a tensor with this flag, count or number for each row, on the batch's device."""
        return torch.full((len(self),), value, device=self.inputs.device)

    def only(self, rows: ActiveRows) -> Self:
        return replace(
            self,
            inputs=self.inputs[rows.indices],
            labels=self.labels[rows.indices],
            goal=self.goal[rows.indices],
            sample_ids=rows.of(self.sample_ids),
            repeats=rows.of(self.repeats),
        )

    def to(self, device: torch.device) -> Self:
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device), goal=self.goal.to(device))


def part_of(report: Report, index: int, parts: int) -> Report:
    """Return the report of one of several equal parts of the work."""
    return lambda share: report((index + share) / parts)


def unchanged_causes(is_unchanged: Tensor | NDArray[np.bool_]) -> NDArray[np.int8]:
    """Return the `Proposal.causes` that mark these rows as unchanged."""
    return np.where(torch.as_tensor(is_unchanged).cpu().numpy(), Cause.UNCHANGED, Cause.NONE).astype(np.int8)


def causes_of_one_try(found: Tensor, clean: Tensor) -> NDArray[np.int8]:
    """Return `Proposal.causes` for an attack that shows the model nothing but its result."""
    return unchanged_causes((found == clean).flatten(1).all(1))


def continued(first: Proposal, rows: ActiveRows, later: Proposal) -> Proposal:
    """`later` is the outcome of these rows, on which `first` had learnt nothing."""

    def laid_over(earlier: Tensor | bool, flags: Tensor | bool) -> Tensor:
        merged = torch.zeros_like(rows.mask()) | earlier
        merged[rows.indices] = flags
        return merged

    assert isinstance(first.queries, Tensor) and isinstance(later.queries, Tensor)
    return replace(
        first,
        change=first.change.index_copy(0, rows.indices, later.change),
        queries=first.queries.index_add(0, rows.indices, later.queries),
        no_start=laid_over(first.no_start, later.no_start),
        claimed=laid_over(first.claimed, later.claimed),
    )
