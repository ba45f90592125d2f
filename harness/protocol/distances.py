"""The norms of a perturbation, each with the geometry that attacks need.

Analysis reads threats, which hold these, so this uses tensors without importing torch.
A method whose name ends in an underscore may overwrite its first argument, as in torch.
"""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor

# Keeps a division by a length of zero finite.
TINY = 1e-30
# For the threshold by which values shrink into an L1 ball.
BISECTIONS = 14


def per_row(values: "Tensor", like: "Tensor") -> "Tensor":
    """Shape one value per row so that it broadcasts over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


class Distance(ABC):
    """An offset is a perturbed sample minus its original. A radius has one value per row."""

    @abstractmethod
    def lengths(self, offsets: "Tensor") -> "Tensor":
        """Return the size of each row's offset."""

    @abstractmethod
    def project_(self, offsets: "Tensor", radius: "Tensor") -> "Tensor":
        """Return the nearest offsets within the radius. No value grows, so a sample stays within its bounds."""


class SparseDistance(Distance):
    """A norm in which the best change takes a few values far, and leaves the rest alone."""

    @abstractmethod
    def nearest(self, offsets: "Tensor", clipped: "Tensor", radius: float) -> "Tensor":
        """Return the nearest offsets within both the radius and the bounds.

        `clipped` are those within the bounds alone.
        """


class LpDistance(Distance):
    order: ClassVar[float]
    dual_order: ClassVar[float]

    def lengths(self, offsets: "Tensor") -> "Tensor":
        return offsets.flatten(1).norm(self.order, dim=1)

    def slopes(self, gradient: "Tensor") -> "Tensor":
        """Return, per row, the most that a linear function with this gradient rises over a distance of 1."""
        return gradient.flatten(1).norm(self.dual_order, dim=1)


class StepDistance(LpDistance):
    """A norm in which attacks take steps of a set length. Here one radius may also serve all rows."""

    # Whether it limits each value on its own, so that what a bound cuts off one value costs the others nothing.
    is_elementwise: ClassVar[bool]

    @abstractmethod
    def project_(self, offsets: "Tensor", radius: "Tensor | float") -> "Tensor": ...

    @abstractmethod
    def steepest_(self, gradient: "Tensor") -> "Tensor":
        """Return the direction of length 1 in which a function with this gradient rises fastest."""

    @abstractmethod
    def random_offsets_(self, gaussian: "Tensor", radius: float) -> "Tensor":
        """Random offsets within the radius, made from standard normal noise."""

    @abstractmethod
    def shrunk(self, offsets: "Tensor", lengths: "Tensor", share: "Tensor") -> "Tensor":
        """Return the nearest offsets with a share of the present `lengths`. Both are shaped by `per_row`."""


class LinfDistance(StepDistance):
    order = math.inf
    dual_order = 1
    is_elementwise = True

    def slopes(self, gradient: "Tensor") -> "Tensor":
        # torch's own L1 norm takes four times as long.
        return gradient.flatten(1).abs().sum(1)

    def project_(self, offsets: "Tensor", radius: "Tensor | float") -> "Tensor":
        if isinstance(radius, int | float):
            return offsets.clamp_(-radius, radius)
        limit = per_row(radius, offsets)
        return offsets.clamp_(-limit, limit)

    def steepest_(self, gradient: "Tensor") -> "Tensor":
        return gradient.sign_()

    def random_offsets_(self, gaussian: "Tensor", radius: float) -> "Tensor":
        # The error function makes normal noise uniform.
        return gaussian.mul_(0.5**0.5).erf_().mul_(radius)

    def shrunk(self, offsets: "Tensor", lengths: "Tensor", share: "Tensor") -> "Tensor":
        return offsets.clamp(-share * lengths, share * lengths)


class L2Distance(StepDistance):
    order = 2
    dual_order = 2
    is_elementwise = False

    def project_(self, offsets: "Tensor", radius: "Tensor | float") -> "Tensor":
        scale = (radius / self.lengths(offsets).clamp_min(TINY)).clamp_max(1)
        return offsets.mul_(per_row(scale, offsets))

    def steepest_(self, gradient: "Tensor") -> "Tensor":
        return gradient.div_(per_row(self.lengths(gradient).clamp_min(TINY), gradient))

    def random_offsets_(self, gaussian: "Tensor", radius: float) -> "Tensor":
        return self.steepest_(gaussian).mul_(radius)

    def shrunk(self, offsets: "Tensor", lengths: "Tensor", share: "Tensor") -> "Tensor":
        return offsets * share


class L1Distance(LpDistance, SparseDistance):
    order = 1
    dual_order = math.inf

    def project_(self, offsets: "Tensor", radius: "Tensor") -> "Tensor":
        # All values shrink by one threshold, which sorting finds.
        sizes = offsets.flatten(1).abs().sort(1, descending=True).values
        counts = sizes.new_ones(sizes.shape[1]).cumsum(0)
        threshold = ((sizes.cumsum(1) - radius[:, None]) / counts).amax(1).clamp_min(0)
        return offsets.sign() * (offsets.abs() - per_row(threshold, offsets)).clamp_min(0)

    def nearest(self, offsets: "Tensor", clipped: "Tensor", radius: float) -> "Tensor":
        sizes, room = offsets.flatten(1).abs(), clipped.flatten(1).abs()
        threshold = sizes.amax(1, keepdim=True)
        step, zero = threshold.clone(), room.new_zeros(room.shape[1])
        for _ in range(BISECTIONS):
            step /= 2
            fits = (sizes - (threshold - step)).clamp_(zero, room).sum(1, keepdim=True) <= radius
            threshold -= step * fits
        return (sizes - threshold).clamp_min_(0).clamp_max_(room).view_as(offsets).mul_(offsets.sign())


LINF = LinfDistance()
L2 = L2Distance()
L1 = L1Distance()
