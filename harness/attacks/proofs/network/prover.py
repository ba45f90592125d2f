"""Proves that all outputs of a network are positive throughout a box of inputs."""

import time
from collections.abc import Callable
from enum import Enum, auto

import torch
from torch import Tensor

from harness.attacks.proofs.network.branching import Search
from harness.attacks.proofs.network.dual import Relaxation
from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.network.reduction import OutOfTime, Reduction, TooLarge, reduced


class Answer(Enum):
    PROVED = auto()
    BROKEN = auto()
    OUT_OF_TIME = auto()
    # So many ReLUs are unstable that their weights or branches would not fit in memory.
    TOO_LARGE = auto()
    # Branching is exhausted, and an output is still within rounding of 0, or the model rejected the example.
    TOO_CLOSE = auto()


@torch.no_grad()
def quick_bounds(network: Network, lower: Tensor, upper: Tensor, deadline: float) -> Tensor:
    """Return CROWN's lower bound on each output. It raises `OutOfTime` and `TooLarge`."""
    loose = reduced(network, lower, upper, deadline)
    relaxation = Relaxation(loose.layers, len(loose.centre), torch.float64)
    return relaxation.bounds(relaxation.problems(loose.outputs))


@torch.no_grad()
def settle(network: Network, lower: Tensor, upper: Tensor, seconds: float, breaks: Callable[[Tensor], bool]) -> Answer:
    """`breaks` gets rows of flat inputs at which an output seems negative, and says whether the model confirms one."""
    deadline = time.monotonic() + seconds
    reduction = Reduction(network, lower, upper, deadline)

    def confirms(inputs: Tensor) -> bool:
        return breaks(inputs.clamp(lower.flatten(), upper.flatten()))

    try:
        # Most samples are settled before the tighter bounds, which take several times as long.
        for is_thorough in (False, True):
            search = Search(reduction.result(tighten=is_thorough), deadline, confirms)
            if search.proves(may_split=is_thorough):
                return Answer.PROVED
            if search.is_broken:
                return Answer.BROKEN
            del search
    except OutOfTime:
        return Answer.OUT_OF_TIME
    except TooLarge:
        return Answer.TOO_LARGE
    return Answer.TOO_CLOSE
