"""Gradients through the rounding in a torch model's own code, which no defence declares."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.models.classifier import Classifier

ROUNDINGS = ("round", "floor", "ceil", "trunc", "fix", "sign")


class _StraightThrough(TorchFunctionMode):
    """Keeps each result, and gives it the gradient of the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.has_acted = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").partition(".")[0]
        given = args[0] if args else None
        if name.removesuffix("_") not in ROUNDINGS or not isinstance(given, Tensor) or not given.requires_grad:
            return func(*args, **kwargs or {})
        self.has_acted = True
        result = func(given.detach().clone(), *args[1:], **kwargs or {}) + (given - given.detach())
        return given.copy_(result) if name.endswith("_") else result


def through_rounding(model: Classifier, sample: Tensor) -> Classifier | None:
    """The same model with those gradients, or None if it rounds nothing on a batch of one `sample`."""
    mode = _StraightThrough()

    def function(inputs: Tensor) -> Tensor:
        with mode:
            return model.function(inputs)

    passing = replace(model, function=function)
    with torch.enable_grad():
        passing(sample.detach().requires_grad_())
    return passing if mode.has_acted else None
