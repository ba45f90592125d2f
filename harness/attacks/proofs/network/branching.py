"""Branch and bound over the signs of ReLUs. It searches in float32, and only a bound in float64 closes a branch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from harness.attacks.proofs.network.ascent import Schedule, Solution, ascend, with_cuts
from harness.attacks.proofs.network.dual import Problems, Relaxation
from harness.attacks.proofs.network.examples import descend
from harness.attacks.proofs.network.reduction import OutOfTime, Reduced, TooLarge
from harness.attacks.proofs.network.stacks import Stacked, popped

PLAIN, ROOT, BRANCH = Schedule(20, 0.3, 0.9), Schedule(30, 0.2, 0.95), Schedule(10, 0.12, 0.95)
# For a branch with no ReLU left to split, where only better multipliers can help.
LEAF = Schedule(300, 0.5, 0.98)
BATCH = 32
# So many of a batch, the worst, are searched for an example.
STARTS = 12
# The most memory for the branches that wait. Depth first, they are about a batch for each level.
MOST_BYTES = 400_000_000


@dataclass(frozen=True)
class _Branches(Stacked):
    """Parts of the box, in each of which one output is still to be proved positive."""

    outputs: Tensor
    splits: Tensor
    multipliers: Tensor


class Search:
    """`breaks` gets rows of inputs at which an output is negative, and says whether the model confirms one."""

    def __init__(self, reduced: Reduced, deadline: float, breaks: Callable[[Tensor], bool]) -> None:
        self._reduced, self._deadline, self._breaks = reduced, deadline, breaks
        self._quick = Relaxation(reduced.layers, len(reduced.centre), torch.float32)
        self._exact = Relaxation(reduced.layers, len(reduced.centre), torch.float64)
        self.is_broken = False

    def proves(self, may_split: bool) -> bool:
        """Return whether all outputs are positive. It raises `OutOfTime` and `TooLarge`."""
        waiting: list[_Branches] = []
        for outputs in torch.arange(len(self._reduced.outputs)).split(BATCH):
            roots = self._quick.problems(self._reduced.outputs[outputs])
            branches, solution = self._still_open(_Branches(outputs, roots.splits, roots.multipliers), PLAIN)
            multipliers = with_cuts(self._quick, solution)
            waiting += [replace(branches, multipliers=multipliers)] if len(branches) else []
        schedule, is_complete = ROOT, True
        while waiting and not self.is_broken:
            if sum(part.splits.nbytes + part.multipliers.nbytes for part in waiting) > MOST_BYTES:
                raise TooLarge
            branches, solution = self._still_open(popped(waiting, BATCH), schedule)
            if len(branches) and not may_split:
                return False
            schedule = BRANCH if may_split else ROOT
            is_leaf = branches.splits.all(0)
            # An open leaf ends the hope of a proof, but another branch may still hold an example.
            if is_leaf.any() and is_complete:
                is_complete = not len(self._still_open(branches[is_leaf], LEAF)[0])
            if not is_leaf.all():
                waiting.append(self._children(branches[~is_leaf], solution[~is_leaf]))
        return is_complete and not self.is_broken

    def _problems(self, relaxation: Relaxation, branches: _Branches) -> Problems:
        problems = relaxation.problems(self._reduced.outputs[branches.outputs])
        return replace(problems, splits=branches.splits, multipliers=branches.multipliers)

    def _still_open(self, branches: _Branches, schedule: Schedule) -> tuple[_Branches, Solution]:
        """Bound the branches, and return those that are not proved, with the worst last."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        problems = self._problems(self._quick, branches)
        solution = ascend(self._quick, problems, schedule, self._deadline)
        branches = replace(branches, multipliers=solution.multipliers)
        is_proved = solution.bounds > 0
        if is_proved.any():
            is_proved[is_proved.clone()] = self._exact.bounds(self._problems(self._exact, branches[is_proved])) > 0
        order = solution.bounds.argsort(descending=True)
        order = order[~is_proved[order]]
        if len(worst := order[-STARTS:]) and not self.is_broken:
            inputs = descend(self._quick, problems[worst], solution.variables[: self._quick.inputs, worst]).T
            self.is_broken = len(inputs) > 0 and self._breaks(self._reduced.centre + self._reduced.radius * inputs)
        return branches[order], solution[order]

    def _children(self, branches: _Branches, solution: Solution) -> _Branches:
        """Split in each branch the ReLU whose upper line costs the bound most."""
        coefficients = solution.coefficients[self._quick.inputs :].nan_to_num(0)
        costs = ((-coefficients).relu() + 1e-4 * coefficients.abs()) * self._quick.intercept
        relus = costs.nan_to_num(0).masked_fill_(branches.splits != 0, -1).argmax(0).repeat_interleave(2)
        parents = torch.arange(len(branches)).repeat_interleave(2)
        # β needs about the size of the coefficient, or enough to close the branch if that is impossible.
        units = coefficients[relus, parents].abs().fmax(-solution.bounds[parents] / self._quick.width[relus, 0])
        children, columns = branches[parents], torch.arange(len(parents))
        children.splits[relus, columns] = (2 * units).clamp(1e-30, 1e30) * (1 - 2 * (columns % 2))
        children.multipliers[relus, columns] = 0
        return children
