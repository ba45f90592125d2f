"""Gradients without keeping activations: the backward pass runs the model again."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import get_device_states, set_device_states

Function = Callable[[Tensor], Tensor]


def recomputed(function: Function) -> Function:
    """torch.utils.checkpoint would keep the tape of a TensorFlow model, which is no saved tensor."""
    return lambda inputs: _Recomputed.apply(inputs, function)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, function: Function) -> Tensor:
        context.function = function
        context.cpu_state = torch.get_rng_state()
        context.devices, context.device_states = get_device_states(inputs)
        context.save_for_backward(inputs)
        return function(inputs)

    @staticmethod
    def backward(context: Any, logit_gradient: Tensor) -> tuple[Tensor, None]:
        inputs = context.saved_tensors[0].detach().requires_grad_()
        # A random model repeats the draw of its forward pass.
        with torch.random.fork_rng(context.devices), torch.enable_grad():
            torch.set_rng_state(context.cpu_state)
            set_device_states(context.devices, context.device_states)
            (gradient,) = torch.autograd.grad(context.function(inputs), inputs, logit_gradient)
        return gradient, None
