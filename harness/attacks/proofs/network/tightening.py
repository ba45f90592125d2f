"""Tighter bounds on the ReLUs of one layer, each from multipliers of its own."""

from dataclasses import replace

import torch
from torch import Tensor

from harness.attacks.proofs.network.ascent import Schedule, ascend, with_cuts
from harness.attacks.proofs.network.dual import Relaxation
from harness.attacks.proofs.network.forms import Forms, Neurons

PLAIN, WITH_CUTS = Schedule(6, 0.5, 0.8), Schedule(12, 0.2, 0.93)
# Cuts take three times as long a step, and pay on a layer with at most so many unstable ReLUs.
MOST_WITH_CUTS = 64
# So many ReLUs at once keep the tensors in the processor's cache.
BATCH = 24


def tighter_bounds(neurons: Neurons, exact: Relaxation, deadline: float) -> tuple[Tensor, Tensor]:
    """Return the lower and upper bounds. `exact` relaxes the earlier layers in float64."""
    quick = Relaxation(exact.layers, exact.inputs, torch.float32)
    found = []
    for start in range(0, len(neurons.forms), BATCH):
        forms = neurons.forms[start : start + BATCH]
        both = Forms.joined([forms, -forms])
        solution = ascend(quick, problems := quick.problems(both), PLAIN, deadline)
        if len(neurons.forms) <= MOST_WITH_CUTS:
            solution = ascend(quick, replace(problems, multipliers=with_cuts(quick, solution)), WITH_CUTS, deadline)
        found.append(exact.bounds(replace(exact.problems(both), multipliers=solution.multipliers)).view(2, -1))
    low, high = torch.cat(found, 1)
    return neurons.lower.fmax(low), neurons.upper.fmin(-high)
