"""Steps that stay within a budget."""

from dataclasses import dataclass

from torch import Tensor

from harness.attacks.distances import StepDistance
from harness.attacks.threat import Box


@dataclass(frozen=True)
class Ball:
    """The inputs within a budget of each row's original, and within the bounds."""

    centre: Tensor
    radius: float
    distance: StepDistance
    bounds: Box

    def random_point(self, gaussian: Tensor) -> Tensor:
        return self._point_at(self.distance.random_offsets_(gaussian, self.radius))

    def step(self, points: Tensor, gradient: Tensor, share: float) -> Tensor:
        """Move by a share of the radius. This overwrites `gradient`."""
        gradient = gradient.nan_to_num_(0, 0, 0)
        if self.distance.is_elementwise:
            moved = self._moved(points, gradient, share)
        else:
            # What the bounds would cut off must use up neither the step nor the budget.
            moved = self.bounds.clip_(self._moved(points, self.bounds.without_blocked(gradient, points), share))
        return self._point_at(moved.sub_(self.centre))

    def _moved(self, points: Tensor, gradient: Tensor, share: float) -> Tensor:
        return self.distance.steepest_(gradient).mul_(share * self.radius).add_(points)

    def _point_at(self, offset: Tensor) -> Tensor:
        return self.bounds.clip_(self.distance.project_(offset, self.radius).add_(self.centre))
