"""Gradients through the rounding, the thresholds and the casts to integers in a torch model's own code."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.core.errors import HarnessError
from harness.models.classifier import Classifier

ROUNDINGS = ("round", "floor", "ceil", "trunc", "fix", "sign")
CASTS = ("to", "type", "byte", "char", "short", "int", "long")
# By each comparison, whether its result rises with the value.
COMPARISONS = {"gt": 1, "ge": 1, "greater": 1, "lt": -1, "le": -1, "less": -1}
# A threshold gets the gradient of a sigmoid of this width, which suits pixels.
SOFTNESS = 0.1


class _StraightThrough(TorchFunctionMode):
    """Keeps each result, and gives it the gradient of the identity, or for a threshold that of a soft step."""

    def __init__(self) -> None:
        super().__init__()
        self.has_acted = False
        # Integers have no gradient. So the last ones that were cast have a stand-in, until they turn into floats again.
        self._cast: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").partition(".")[0]
        given, kwargs = args[0] if args else None, kwargs or {}
        if isinstance(given, Tensor) and given.requires_grad and name.removesuffix("_") in ROUNDINGS:
            self.has_acted = True
            result = func(given.detach().clone(), *args[1:], **kwargs) + (given - given.detach())
            return given.copy_(result) if name.endswith("_") else result
        result = func(*args, **kwargs)
        if not (isinstance(given, Tensor) and isinstance(result, Tensor)):
            return result
        if given.requires_grad and name in CASTS and not result.is_floating_point():
            self._cast = (result, result + (given - given.detach()))
        elif given.requires_grad and name.strip("_") in COMPARISONS and len(args) == 2:
            soft = torch.sigmoid(COMPARISONS[name.strip("_")] * (given - args[1]) / SOFTNESS)
            self._cast = (result, result + (soft - soft.detach()))
        elif self._cast and given is self._cast[0] and result.is_floating_point():
            self.has_acted = True
            passed = func(self._cast[1], *args[1:], **kwargs)
            return result + (passed - passed.detach()).to(result)
        return result


def through_rounding(model: Classifier, sample: Tensor) -> Classifier | None:
    """The same model with those gradients, or None if that gives none on a batch of one `sample`."""
    mode = _StraightThrough()

    def function(inputs: Tensor) -> Tensor:
        with mode:
            return model.function(inputs)

    passing = replace(model, function=function, access="gradients")
    inputs = sample.detach().requires_grad_()
    try:
        with torch.enable_grad():
            logits = passing(inputs)
            return passing if mode.has_acted and torch.autograd.grad(logits.sum(), inputs) else None
    except (RuntimeError, HarnessError):
        # A black box may fail in any way when it is asked for a gradient.
        return None
