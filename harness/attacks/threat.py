"""What an attacker may change. Analysis reads threats too, so this uses tensors without importing torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.core.budgets import Measure
from harness.core.dataset import Shape

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Threat(ABC):
    """The budget stays one number, measured in `norm`. Worst cases pool the attacks of one threat only."""

    norm: Measure

    @abstractmethod
    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        """Per row, and infinite where a candidate breaks a constraint."""

    @abstractmethod
    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        """Refuse a budget that makes no sense. `title` names its attack, and `shape` is a sample's, if it is known."""
