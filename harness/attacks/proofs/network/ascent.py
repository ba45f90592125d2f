"""Raises bounds by Adam on their multipliers."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.attacks.proofs.network.dual import Dual, Problems, Relaxation
from harness.attacks.proofs.network.stacks import Stacked

# Short memories suit the few steps that each problem gets.
MOMENTUM, SQUARES = 0.7, 0.9


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    # The rate's factor at each step.
    decay: float


@dataclass(frozen=True)
class Solution(Stacked):
    bounds: Tensor
    multipliers: Tensor
    # Means over the steps. Each step ends at a corner, and the corners' mean nears the relaxation's optimum.
    coefficients: Tensor
    variables: Tensor


def ascend(relaxation: Relaxation, problems: Problems, schedule: Schedule, deadline: float) -> Solution:
    """Return the best bounds that the steps find. It uses cuts only if the problems start with some."""
    dual = Dual(relaxation, problems)
    multipliers = problems.multipliers.clone(memory_format=torch.contiguous_format)
    floor, ceiling = multipliers.new_zeros(len(multipliers), 1), torch.ones_like(multipliers)
    relaxation.parts(floor)[2].fill_(-1)
    relaxation.parts(ceiling)[0].div_(dual.free)
    # A step is a share of the multiplier's range.
    scale = 1 / (1 - floor)
    best, best_multipliers = torch.full_like(problems.bias, -torch.inf), multipliers.clone()
    gradient, mean, squares = (torch.full_like(multipliers, value) for value in (0, 0, 1e-30))
    coefficients, variables = torch.zeros_like(dual.variables), torch.zeros_like(dual.variables)
    for step in range(1, schedule.steps + 1):
        bounds = dual.backward(multipliers)
        is_better = bounds > best
        best = torch.where(is_better, bounds, best)
        best_multipliers.lerp_(multipliers, is_better.to(relaxation.dtype))
        dual.forward(multipliers, gradient)
        coefficients.lerp_(dual.coefficients, 2 / (step + 1))
        variables.lerp_(dual.variables, 2 / (step + 1))
        if step == schedule.steps or time.monotonic() > deadline:
            break
        mean.lerp_(gradient, 1 - MOMENTUM)
        squares.mul_(SQUARES).addcmul_(gradient, gradient, value=1 - SQUARES).clamp_(min=1e-30)
        rate = schedule.rate * schedule.decay ** (step - 1) * (1 - SQUARES**step) ** 0.5 / (1 - MOMENTUM**step)
        multipliers.addcdiv_(mean, torch.sqrt(squares, out=gradient).mul_(scale), value=rate).clamp_(floor, ceiling)
    return Solution(best, best_multipliers, coefficients, variables)


def with_cuts(relaxation: Relaxation, plain: Solution) -> Tensor:
    """Return multipliers with cuts at the corners near which a solution without cuts lies."""
    multipliers = plain.multipliers.clone()
    _, shares, corners = relaxation.parts(multipliers)
    shares.fill_(0.5)
    corners.copy_(0.7 * ((plain.variables - relaxation.centre) / relaxation.radius).clamp(-1, 1))
    return multipliers
