"""Looks for a counterexample near the optimum of a branch's relaxation."""

import torch
from torch import Tensor

from harness.attacks.proofs.network.dual import Problems, Relaxation

STEPS, RATE = 40, 0.15


def descend(relaxation: Relaxation, problems: Problems, inputs: Tensor) -> Tensor:
    """Return, as columns, the inputs at which signed gradient steps from these make a problem's function negative."""
    for step in range(STEPS):
        variables = torch.cat([inputs, inputs.new_empty(len(relaxation.slope), len(problems))])
        for layer, rows in zip(relaxation.layers, relaxation.rows, strict=True):
            values = layer.forward.times(variables[: layer.start]) + relaxation.bias[rows]
            variables[layer.start : layer.stop] = values.relu_()
        is_negative = (problems.weights * variables).sum(0) + problems.bias < 0
        if is_negative.any():
            return inputs[:, is_negative]
        gradient = problems.weights.clone(memory_format=torch.contiguous_format)
        for layer in reversed(relaxation.layers):
            own = slice(layer.start, layer.stop)
            gradient[: layer.start] += layer.backward.times(gradient[own] * variables[own].sign())
        inputs = inputs.sub(gradient[: relaxation.inputs].sign(), alpha=RATE * (1 - step / STEPS)).clamp_(-1, 1)
    return inputs[:, :0]
