"""Makes another framework's model a differentiable torch function, so one attack serves them all."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Pullback = Callable[[Tensor], Tensor]
Differentiable = Callable[[Tensor], tuple[Tensor, Pullback]]


class _Foreign(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, differentiable: Differentiable) -> Tensor:
        logits, context.pullback = differentiable(inputs.detach())
        return logits

    @staticmethod
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor, None]:
        return context.pullback(logit_gradient.detach()), None


def as_torch_function(
    forward: Callable[[Tensor], Tensor], differentiable: Differentiable
) -> Callable[[Tensor], Tensor]:
    """`differentiable` returns the logits and a function from their gradient to the inputs' gradient."""

    def function(inputs: Tensor) -> Tensor:
        if inputs.requires_grad and torch.is_grad_enabled():
            return _Foreign.apply(inputs, differentiable)
        return forward(inputs.detach())

    return function
