"""Steps that stay within a budget."""

from dataclasses import dataclass

from torch import Tensor

from harness.protocol.distances import TINY, SparseDistance, StepDistance, per_row
from harness.protocol.threat import Box, ContinuousThreat

# In a sparse norm, a whole step moves the steepest value by this many widths of the bounds.
SPARSE_STEP = 2.5


@dataclass(frozen=True)
class Ball:
    """The inputs within a budget of each row's original, and within the bounds."""

    centre: Tensor
    radius: float
    distance: StepDistance
    bounds: Box

    def random_point(self, gaussian: Tensor) -> Tensor:
        return self._point_at(self.distance.random_offsets_(gaussian, self.radius))

    def scaled(self, gradient: Tensor, points: Tensor) -> Tensor:
        """Scale the gradient to a size that gradients at other points share. This overwrites `gradient`."""
        return gradient.div_(per_row(self.distance.slopes(gradient).clamp_min(TINY), gradient))

    def step(self, points: Tensor, gradient: Tensor, share: float) -> Tensor:
        """Move by a share of the radius. This overwrites `gradient`."""
        gradient = gradient.nan_to_num_(0, 0, 0)
        if self.distance.is_elementwise:
            moved = self._moved(points, gradient, share)
        else:
            # What the bounds would cut off must use up neither the step nor the budget.
            moved = self.bounds.clip_(self._moved(points, self.bounds.without_blocked(gradient, points), share))
        return self._point_at(moved.sub_(self.centre))

    def nearest(self, points: Tensor) -> Tensor:
        return self._point_at(points - self.centre)

    def _moved(self, points: Tensor, gradient: Tensor, share: float) -> Tensor:
        return self.distance.steepest_(gradient).mul_(share * self.radius).add_(points)

    def _point_at(self, offset: Tensor) -> Tensor:
        return self.bounds.clip_(self.distance.project_(offset, self.radius).add_(self.centre))


@dataclass(frozen=True)
class SparseBall:
    """A `Ball` in L1 or L0. The steepest step there moves one value, so these steps follow the plain gradient."""

    centre: Tensor
    radius: float
    distance: SparseDistance
    bounds: Box

    def random_point(self, gaussian: Tensor) -> Tensor:
        return self.nearest(gaussian.mul_(self.bounds.width).add_(self.centre))

    def scaled(self, gradient: Tensor, points: Tensor) -> Tensor:
        steepest = self.bounds.without_blocked(gradient, points).flatten(1).abs_().amax(1)
        return gradient.div_(per_row(steepest.where(steepest > 0, 1), gradient))

    def step(self, points: Tensor, gradient: Tensor, share: float) -> Tensor:
        direction = self.scaled(gradient.nan_to_num_(0, 0, 0), points).clamp_(-1, 1)
        return self.nearest(direction.mul_(share * SPARSE_STEP * self.bounds.width).add_(points))

    def nearest(self, points: Tensor) -> Tensor:
        offsets = self.distance.nearest(points - self.centre, self.bounds.clip(points) - self.centre, self.radius)
        return self.bounds.clip_(offsets.add_(self.centre))


def ball_around(centre: Tensor, radius: float, threat: ContinuousThreat) -> Ball | SparseBall:
    if isinstance(threat.distance, SparseDistance):
        return SparseBall(centre, radius, threat.distance, threat.bounds)
    assert isinstance(threat.distance, StepDistance)
    return Ball(centre, radius, threat.distance, threat.bounds)
