"""What an attacker may change. Analysis reads threats too, so this uses tensors without importing torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from harness.core.budgets import SEVERITIES, UNBUDGETED, Measure, format_budget, norm_name, threat_name
from harness.core.dataset import Shape, Split
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.outcomes import Cause
from harness.protocol.distances import Distance

if TYPE_CHECKING:
    from torch import Tensor

    from harness.protocol.goal import Goal

# Near the largest float32. Unlike infinity, it gives 0 when multiplied by 0.
LARGEST_FLOAT = 3e38


@dataclass(frozen=True)
class Threat(ABC):
    """An attack proposes a change for each row. The threat makes an input of it, and gives its size.

    By default a change is simply the changed input. A threat whose changes are parameters, such as an angle, overrides
    `rebuild` and `no_change`. A size is one number, in `norm`. A worst case pools the threats that one `includes`.
    """

    norm: Measure
    # What a budget is measured in, where that is not the domain's `Display.units`.
    units: ClassVar[str | None] = None
    # The names of a change's first parameters, for exports and captions.
    parameter_names: ClassVar[tuple[str, ...]] = ()

    def with_settings(self, settings: Mapping[str, Any]) -> "Threat":
        """Return the threat of an attack with these settings, where one of them is a limit beside the budget."""
        return self

    def for_shape(self, shape: Shape) -> "Threat":
        """Return the same threat, with a title that may give sizes for samples of this shape."""
        return self

    @property
    def has_free_changes(self) -> bool:
        """Whether a change may have the size 0, so that a clean sample says nothing of that budget."""
        return False

    def usual_budget(self, shape: Shape) -> float | None:
        """Return the budget for samples of this shape, where the dataset names none."""
        return None

    def grid(self, budget: float) -> tuple[float, ...] | None:
        """Return the budgets of `attack.curve=grid`, where the dataset's multiples do not suit the threat."""
        return None

    def includes(self, other: "Threat") -> bool:
        """Say whether every change of the other threat is one of this too, and no larger here."""
        return other == self

    def for_rows(self, goal: "Goal", split: Split | None) -> "Threat":
        """Return the threat that verifies a batch, if what may change depends on the data and on each row's goal."""
        return self

    def apply(self, originals: "Tensor", change: "Tensor", budget: float) -> "tuple[Tensor, Tensor]":
        """Return the changed inputs, and the size of each row's change."""
        return self.rebuild(originals, change), self.sizes(originals, change, budget)

    def rebuild(self, originals: "Tensor", change: "Tensor") -> "Tensor":
        """Return the inputs that the change makes of the originals."""
        return change

    def no_change(self, originals: "Tensor") -> "Tensor":
        """Return a new tensor with the change that leaves each row as it is."""
        return originals.clone()

    @abstractmethod
    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        """Return how much each row spends of the `budget` that it was made for. A forbidden change is infinite."""

    @abstractmethod
    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        """Refuse a budget that makes no sense. `title` names its attack, and `shape` is a sample's, if it is known."""

    def title(self, budget: float) -> str:
        """Return the plain name that people read, such as `one changed field`. It must read well after "with"."""
        return f"{norm_name(self.norm)} " + (
            "of any size" if budget == UNBUDGETED else f"up to {format_budget(budget)}"
        )

    def key(self, budget: float) -> str:
        """Return what stands for the threat in JSON and CSV."""
        return threat_name(self.norm, budget)

    def caption(self, example: Example) -> str:
        """Return a few words on an example's change, to stand by its picture."""
        return f"{norm_name(self.norm)} {example.distance:.3g}"

    def described(self, example: Example) -> str:
        """Say the same in whole words, where there is room for them."""
        return f"Size of the change: {example.distance:.3g} ({norm_name(self.norm)})"

    def named_parameters(self, parameters: Any) -> dict[str, float]:
        """Return those of an example's `parameters` that have names."""
        return {name: float(parameters[index]) for index, name in enumerate(self.parameter_names)}

    def frozen_below(self) -> dict[str, float]:
        """Return the least budget that moves each named part of a sample that changes only in steps."""
        return {}


@dataclass(frozen=True)
class DistanceThreat(Threat):
    """Any input may be proposed, and the size of the change is its distance from the original."""

    # Why a try fails whose distance is infinite. NONE leaves that to verification, for which it is beyond the budget.
    forbidden_cause: ClassVar[Cause] = Cause.NONE

    @abstractmethod
    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        """Return one distance a row, which is infinite where the candidate breaks a constraint."""

    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        return self.distances(change, originals)


@dataclass(frozen=True)
class FixedChanges(Threat):
    """The changed samples are fixed in advance, so there is no distance to check."""

    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        return change.new_full((len(change),), budget)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        """Any budget will do."""


@dataclass(frozen=True)
class Severity(FixedChanges):
    """The threat of a corruption, whose budget is its severity.

    Budgets:
        severity: The severity of a corruption, from 1 to 5.
    """

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget not in (0, *SEVERITIES):
            raise HarnessError(f"The budget of {title} is its severity, from 1 to 5, not {budget:g}.")

    def title(self, budget: float) -> str:
        return f"corruption up to severity {budget:g}"


@dataclass(frozen=True)
class Box:
    """The bounds of every value of a sample."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    def likely_further(self, points: "Tensor", lots: "Tensor") -> "Tensor":
        """Return a bound for each value, and the further one is likelier. `lots` are uniform in [0, 1)."""
        return self.low + self.width * (points + self.width * (lots - 0.5) / 2 < self.middle)

    def clip(self, points: "Tensor") -> "Tensor":
        return points.clamp(self.low, self.high)

    def clip_(self, points: "Tensor") -> "Tensor":
        return points.clamp_(self.low, self.high)

    def without_blocked(self, gradient: "Tensor", points: "Tensor") -> "Tensor":
        """Return the gradient without pushes against a bound, which would use up a step's length and move nothing."""
        # Masks would take five times as long.
        least = (self.low - points).sign_().clamp_max_(0).mul_(LARGEST_FLOAT)
        most = (self.high - points).sign_().clamp_min_(0).mul_(LARGEST_FLOAT)
        return least.clamp_min_(gradient).clamp_max_(most)


@dataclass(frozen=True)
class ContinuousThreat(DistanceThreat):
    """Samples are arrays of real numbers, and any of those may change within the bounds."""

    bounds: Box
    distance: Distance
    # Whether the first axis of a sample holds channels, which some of Foolbox's attacks need to know.
    channels_first: ClassVar[bool] = False

    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        return self.distance.lengths(candidates - originals)
