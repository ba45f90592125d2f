"""Makes another framework's model a differentiable torch function, so one attack serves them all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Pullback = Callable[[Tensor], Tensor]
Differentiable = Callable[[Tensor], tuple[Tensor, Pullback]]


class _OtherFramework(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, differentiable: Differentiable) -> Tensor:
        logits, context.pullback = differentiable(inputs.detach())
        return logits

    @staticmethod
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor, None]:
        return context.pullback(logit_gradient.detach()), None


def attack_device(device: str) -> torch.device:
    """Return where torch keeps the inputs of a model on `device`. A CPU build can attack a model on a GPU."""
    return torch.device(device if torch.cuda.is_available() else "cpu")


def as_torch_function(
    forward: Callable[[Tensor], Tensor], differentiable: Differentiable
) -> Callable[[Tensor], Tensor]:
    """`differentiable` returns the logits and a function from their gradient to the inputs' gradient."""

    def function(inputs: Tensor) -> Tensor:
        if inputs.requires_grad and torch.is_grad_enabled():
            return _OtherFramework.apply(inputs, differentiable)
        return forward(inputs.detach())

    return function


def in_fixed_batches(function: Callable[..., Tensor], size: int) -> Callable[..., Tensor]:
    """Wrap a function that takes only one batch size, or that compiles or rounds anew for each."""

    def padded(batch: Tensor) -> Tensor:
        return batch if len(batch) == size else torch.cat([batch, batch.new_zeros(size - len(batch), *batch.shape[1:])])

    def batched(*tensors: Tensor) -> Tensor:
        batches = zip(*(tensor.split(size) for tensor in tensors), strict=True)
        return torch.cat([function(*map(padded, batch)) for batch in batches])[: len(tensors[0])]

    return batched


def from_compiled(
    forward: Callable[[Tensor], Tensor], backward: Callable[[Tensor, Tensor], Tensor], batch_size: int
) -> Callable[[Tensor], Tensor]:
    """`backward` takes the inputs and the logits' gradient, and repeats the forward pass."""
    logits = in_fixed_batches(forward, batch_size)
    gradient = in_fixed_batches(backward, batch_size)
    return as_torch_function(logits, lambda inputs: (logits(inputs), partial(gradient, inputs)))
