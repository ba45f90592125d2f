"""What can happen in front of a camera: a patch, a turn with a shift, and other colours.

Each change is a row of parameters, from which the threat rebuilds the image. Comparisons read threats too, so torch is
imported on use.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from harness.core.budgets import format_budget, parse_budget
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.protocol.threat import Threat

if TYPE_CHECKING:
    from torch import Tensor

HALF_TURN = 180
# The weights of red, green and blue in grey, from ITU-R BT.601.
LUMA = (0.299, 0.587, 0.114)


def _tenth_of_side(shape: Shape) -> int:
    return max(1, round(min(shape[1:]) / 10))


def _pixels(count: float) -> str:
    return "one pixel" if count == 1 else f"{count:g} pixels"


@dataclass(frozen=True)
class PatchThreat(Threat):
    """Any content in one square. A change is the square's top, left and side, and then an image that shows in it.

    Budgets:
        patch: The side, in pixels, of one square that may hold anything and lie anywhere.
    """

    units = "pixels along the side of a patch"
    parameter_names = ("top", "left", "side")

    def rebuild(self, originals: "Tensor", change: "Tensor") -> "Tensor":
        import torch

        top, left, side = change[:, :3, None].unbind(1)
        down, across = (torch.arange(length, device=change.device) for length in originals.shape[2:])
        rows, columns = (down >= top) & (down < top + side), (across >= left) & (across < left + side)
        return change[:, 3:].reshape(originals.shape).where(rows[:, None, :, None] & columns[:, None, None], originals)

    def no_change(self, originals: "Tensor") -> "Tensor":
        return originals.new_zeros(len(originals), 3 + math.prod(originals.shape[1:]))

    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        square = change[:, :3]
        return square[:, 2].where(((square >= 0) & (square % 1 == 0)).all(1), math.inf)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget % 1:
            raise HarnessError(f"The budget of {title} is a side in pixels. Use a whole number, not {budget:g}.")
        if shape and budget > min(shape[1:]):
            raise HarnessError(
                f"A patch of {budget:g} pixels a side does not fit in images of {shape[1]}×{shape[2]}. "
                f"Give {title} a budget of at most {min(shape[1:])}."
            )

    def usual_budget(self, shape: Shape) -> float:
        return float(_tenth_of_side(shape))

    def grid(self, budget: float) -> tuple[float, ...]:
        return tuple(float(math.ceil(budget * thirds / 3)) for thirds in (1, 2, 3, 4, 6))

    def title(self, budget: float) -> str:
        return f"a patch of {budget:g}×{budget:g} pixels"

    def caption(self, example: Example) -> str:
        top, left, side = example.parameters[:3]
        return f"{side:g}×{side:g} at x {left:g}, y {top:g}"

    def described(self, example: Example) -> str:
        top, left, side = example.parameters[:3]
        return f"A {side:g}×{side:g} patch from row {top:g} and column {left:g}"


@dataclass(frozen=True)
class Adjustment(Threat):
    """A change is a few numbers, each of which lies within a limit to either side of 0."""

    @abstractmethod
    def limits(self, budget: float, shape: Shape) -> tuple[float, ...]:
        """Return each parameter's limit. It is 0 for one that does nothing to images of this shape."""

    def no_change(self, originals: "Tensor") -> "Tensor":
        return originals.new_zeros(len(originals), len(self.parameter_names))


@dataclass(frozen=True)
class SpatialThreat(Adjustment):
    """A turn about the centre, anticlockwise in degrees, and then a shift in pixels. Its size is that of the turn.

    Budgets:
        spatial: The largest turn about the centre, in degrees. A shift of up to `attack.shift` pixels comes with it.
    """

    units = "degrees"
    parameter_names = ("angle", "right", "down")
    # None stands for a tenth of the image's shorter side.
    shift: float | None = None
    # That tenth in whole pixels, where the images' shape is known. Only the title uses it.
    usual_shift: int | None = field(default=None, compare=False)

    def for_shape(self, shape: Shape) -> Threat:
        return replace(self, usual_shift=_tenth_of_side(shape))

    def with_settings(self, settings: Mapping[str, Any]) -> Threat:
        return replace(self, shift=settings.get("shift"))

    def includes(self, other: Threat) -> bool:
        if not isinstance(other, SpatialThreat):
            return False
        if self.shift is None or other.shift is None:
            return other.shift in (self.shift, 0)
        return other.shift <= self.shift

    @property
    def has_free_changes(self) -> bool:
        return self.shift != 0

    def limits(self, budget: float, shape: Shape) -> tuple[float, ...]:
        shift = _tenth_of_side(shape) if self.shift is None else self.shift
        return budget, shift, shift

    def rebuild(self, originals: "Tensor", change: "Tensor") -> "Tensor":
        import torch

        height, width = originals.shape[2:]
        angle, right, down = change[:, :, None].unbind(1)
        cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
        x = torch.arange(width, device=change.device) - (width - 1) / 2 - right
        y = torch.arange(height, device=change.device) - (height - 1) / 2 - down
        # Where each pixel comes from, with the image's edges at -1 and 1. A product of matrices would round by batch.
        across = (cos * x * (2 / width))[:, None] - (sin * y * (2 / width))[:, :, None]
        along = (sin * x * (2 / height))[:, None] + (cos * y * (2 / height))[:, :, None]
        sources = torch.stack([across, along], 3)
        return torch.nn.functional.grid_sample(originals, sources, align_corners=False).clamp_(0, 1)

    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        _, shift, _ = self.limits(budget, tuple(originals.shape[1:]))
        return change[:, 0].abs().where((change[:, 1:].abs() <= shift).all(1), math.inf)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget > HALF_TURN:
            raise HarnessError(
                f"The budget of {title} is a turn to either side, of at most 180 degrees, not {budget:g}."
            )
        if budget == 0 and self.has_free_changes:
            raise HarnessError(f"A budget of 0 stands for no attack. For shifts alone, write {title}@0.001.")
        if shape and self.shift and self.shift >= min(shape[1:]):
            raise HarnessError(
                f"attack.shift={self.shift:g} would move all of an image of {shape[1]}×{shape[2]} pixels out of view. "
                "Give fewer pixels."
            )

    def usual_budget(self, shape: Shape) -> float:
        return 30.0

    def grid(self, budget: float) -> tuple[float, ...]:
        return tuple(
            parse_budget(budget if sixths == 6 else f"{budget * sixths / 6:.3g}") for sixths in (1, 2, 4, 6, 9)
        )

    def key(self, budget: float) -> str:
        return super().key(budget) + ("" if self.shift is None else f", shift ≤ {self.shift:g}")

    def title(self, budget: float) -> str:
        turn = f"a turn of up to {format_budget(budget)}°"
        return turn if self.shift == 0 else f"{turn} and a shift of up to {self._shift_text}"

    def caption(self, example: Example) -> str:
        angle, right, down = example.parameters
        return f"{angle:.3g}°, x {right:+.2g}, y {down:+.2g}"

    def described(self, example: Example) -> str:
        angle, right, down = example.parameters
        across, along = "left" if right < 0 else "right", "up" if down < 0 else "down"
        shift = f", and shifted {abs(right):.2g} {across} and {abs(down):.2g} {along}, in pixels"
        return f"Turned by {angle:.3g}°{shift if right or down else ''}"

    @property
    def _shift_text(self) -> str:
        shift = self.usual_shift if self.shift is None else self.shift
        return "about a tenth of its side" if shift is None else _pixels(shift)


@dataclass(frozen=True)
class ColourThreat(Adjustment):
    """Brightness, contrast and saturation are scaled by 1 + a share, and the hue turns by a share of 180 degrees.

    These are the steps of torchvision's `ColorJitter`, in this order. Only images of three channels have the last two.

    Budgets:
        colour: The share of its range by which each of brightness, contrast, saturation and hue may change.
    """

    units = "shares of the range of brightness, contrast, saturation and hue"
    parameter_names = ("brightness", "contrast", "saturation", "hue")

    def limits(self, budget: float, shape: Shape) -> tuple[float, ...]:
        in_colour = budget if shape[0] == len(LUMA) else 0
        return budget, budget, in_colour, in_colour

    def rebuild(self, originals: "Tensor", change: "Tensor") -> "Tensor":
        brightness, contrast, saturation, hue = change[:, :, None, None, None].unbind(1)
        images = (originals * (1 + brightness)).clamp_(0, 1)
        images = _away_from(_grey(images).mean((2, 3), keepdim=True), images, contrast)
        if originals.shape[1] != len(LUMA):
            return images
        return _with_hue_turned(_away_from(_grey(images), images, saturation), hue)

    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        return change.abs().amax(1)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget > 1:
            raise HarnessError(f"The budget of {title} is a share, from 0 to 1, not {budget:g}. A fifth is 0.2.")

    def usual_budget(self, shape: Shape) -> float:
        return 0.2

    def grid(self, budget: float) -> tuple[float, ...]:
        return tuple(parse_budget(budget * multiple) for multiple in (0.25, 0.5, 1, 2, 3))

    def title(self, budget: float) -> str:
        return f"colours changed by up to {100 * budget:.3g}%"

    def caption(self, example: Example) -> str:
        shares = self.named_parameters(example.parameters).items()
        return " ".join(f"{name[0].upper()}{100 * share:.0f}" for name, share in shares if share)

    def described(self, example: Example) -> str:
        shares = self.named_parameters(example.parameters).items()
        return ", ".join(f"{name} {share:+.0%}" for name, share in shares if share).capitalize()


def _grey(images: "Tensor") -> "Tensor":
    if images.shape[1] != len(LUMA):
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, 1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def _away_from(grey: "Tensor", images: "Tensor", share: "Tensor") -> "Tensor":
    """Scale the distance of the images from the grey by 1 + share. The images are changed in place."""
    return images.mul_(1 + share).sub_(grey * share).clamp_(0, 1)


def _with_hue_turned(images: "Tensor", share: "Tensor") -> "Tensor":
    """Turn the hue of HSV. It is counted in sixths of the circle, on which red lies at 0, green at 2 and blue at 4."""
    red, green, blue = images.split(1, 1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    divisor = chroma.clamp_min(1e-12)
    # This is HSV's usual hue without its three cases, which would cost more than a small model does.
    apart, lacking = (green - blue).abs_().div_(divisor), (value - red).div_(divisor)
    hue = (apart + lacking * (3 - 2 * apart)).copysign_(green - blue).add_(3 * share)
    turns = (hue - images.new_tensor([0, 2, 4])[:, None, None]).div_(6)
    fading = turns.sub_(turns.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return (value - fading.mul_(chroma)).clamp_(0, 1)
