"""What an attack is given, and what it returns."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor

from harness.attacks.method import Method
from harness.attacks.threat import Threat
from harness.attacks.versions import present_version
from harness.core.budgets import UNBUDGETED, Measure, Norm
from harness.core.dataset import Dataset, Shape, Split
from harness.core.errors import Incompatible
from harness.core.fields import Settings
from harness.core.roles import Role
from harness.models.classifier import Classifier


@dataclass(frozen=True, kw_only=True)
class Traits:
    norm: Measure
    access: Literal["gradients", "scores", "labels", "another model"]
    targeted: bool = False
    deterministic: bool = False
    # Searches for the smallest perturbation, so that one run answers many budgets.
    minimises: bool = False
    # Draws from a global generator, so it gets one seeded block of one repeat per call.
    wrapped: bool = False
    # Goes on after a success, instead of leaving the sample just beyond the decision boundary.
    runs_to_the_end: bool = False
    # Starts from other images of the data, which are read only then.
    needs_pool: bool = False
    role: Role = Role.ATTACK
    method: Method = Method()  # noqa: RUF009 (immutable)


@dataclass(frozen=True, kw_only=True)
class AttackBatch:
    """One row per sample and repeat. For an attack, only correctly classified ones."""

    inputs: Tensor
    labels: Tensor
    # See `models.goals`.
    goals: Tensor
    sample_ids: NDArray[np.int64]
    # Keyed by protocol seed, attack, repeat and sample id; `sample_seeds` leave out the repeat.
    seeds: NDArray[np.uint64]
    sample_seeds: NDArray[np.uint64]
    # The same images for every model, for attacks that start from a misclassified one.
    pool: Tensor
    # Takes the share of this call's work that is done.
    report: Callable[[float], None]
    # The model that a transfer attack works on.
    source: Classifier | None = None
    split: Split | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device) -> Self:
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device), goals=self.goals.to(device))


@dataclass(frozen=True)
class Proposal:
    """An attack's best try for each row, at one budget."""

    inputs: Tensor
    queries: Tensor | int
    # Rows on which the attack could not work, so that only a success says something about the model.
    no_gradient: Tensor | bool = False
    no_start: Tensor | bool = False
    # Rows that the attack took for successes, and so searched no further. If one is none, it has not held either.
    claimed: Tensor | bool = False


@dataclass(frozen=True)
class Certificates:
    """Per row: the smoothed prediction or NO_PREDICTION, the bound on its probability, and its L2 radius."""

    predictions: NDArray[np.int64]
    bounds: NDArray[np.float64]
    radii: NDArray[np.float64]
    queries: int
    # Rows on which some draws had outputs that were not finite.
    nan_draws: NDArray[np.bool_]


class Attack(Settings):
    """The fields of a subclass are its settings, and part of the identity of its results."""

    kind: ClassVar[str]
    # Whether a fixed-budget attack has a meaning for no budget.
    searches_budgets: ClassVar[bool] = False
    # For an attack with a `norm` setting, the values that it works in.
    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")

    @model_validator(mode="after")
    def _works_in_its_norm(self) -> Self:
        if (norm := getattr(self, "norm", None)) not in (None, *self.norms):
            raise Incompatible(f"{self.kind} does not work in {norm}. Set attack.norm to {' or '.join(self.norms)}.")
        return self

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    def label(self) -> str:
        return self.kind

    @property
    def version(self) -> str:
        version = present_version(self.kind, self.model_dump(mode="json"))
        assert version, f"{self.kind} is missing from attacks/versions.py"
        return version

    def identity(self, dataset: Dataset) -> str:
        """The version, with a hash of whatever else outside the settings decides the outcomes."""
        return self.version

    def notes(self, outputs: int) -> tuple[str, ...]:
        """How it departs from its definition on a model with this many outputs."""
        return ()

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]] | None:
        """`eps` and `curve`, for an evaluation whose budgets do not depend on the dataset."""
        return None

    def view(self, model: Classifier) -> Classifier:
        """The model as this attack may see it. The protocol hands it nothing else."""
        return model

    def for_budgets(self, budgets: Sequence[float]) -> Self:
        """For an attack whose result at one budget depends on the others, which its settings must then hold."""
        return self

    @abstractmethod
    def propose(
        self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]
    ) -> Iterator[Proposal | Certificates]:
        """One proposal per budget; budgets ascend. A minimising attack gets one, at which it may stop."""

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        """The budget as this attack will use it, or an error when it makes no sense."""
        threat.require_budget(budget, self.label, shape)
        if budget == UNBUDGETED and not (self.traits.minimises or self.searches_budgets):
            raise Incompatible(f"{self.label} needs a budget. Set attack.eps to a number.")
        return budget


def distances(first: Tensor, second: Tensor, norm: Measure) -> Tensor:
    """Per row. L0 counts pixels, however many of their channels differ."""
    difference = first - second
    if norm == "l0":
        return (difference != 0).any(1).flatten(1).sum(1).float()
    order = {"linf": torch.inf, "l2": 2, "l1": 1}[norm]
    return torch.linalg.vector_norm(difference.flatten(1), order, dim=1)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value per row so that it broadcasts over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def unit_length(vectors: Tensor) -> Tensor:
    """Each row scaled to an L2 length of 1. Zero stays zero."""
    return vectors / per_row(vectors.flatten(1).norm(dim=1).clamp_min(1e-30), vectors)


def without_blocked(gradient: Tensor, points: Tensor) -> Tensor:
    """A push against the edge of [0, 1] would use up a step's length and move nothing."""
    return gradient.masked_fill(((points <= 0) & (gradient < 0)) | ((points >= 1) & (gradient > 0)), 0)
