"""Branch and bound over the signs of ReLUs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from harness.attacks.proofs.network.dual import Dual, Problems, Solution
from harness.attacks.proofs.network.reduction import OutOfTime, Reduced, TooLarge

BATCH = 64
STEPS, RATE, DECAY, ROOT = 12, 0.3, 0.85, 100
WIDTH, LEAST, LOOK, MOST, UNIT, MIX = 128, 1, 0, 32, 1, 0
# The most memory for the branches that wait.
MOST_BYTES = 400_000_000


@dataclass(frozen=True)
class _Branches:
    """Parts of the box, in each of which one output is still to be proved positive."""

    outputs: Tensor
    splits: Tensor
    multipliers: Tensor

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, columns: Tensor | slice) -> "_Branches":
        return _Branches(*(values[..., columns] for values in vars(self).values()))

    @staticmethod
    def joined(parts: list["_Branches"]) -> "_Branches":
        return _Branches(*(torch.cat(fields, -1) for fields in zip(*(vars(p).values() for p in parts), strict=True)))


class Search:
    def __init__(self, reduced: Reduced, deadline: float, breaks: Callable[[Tensor], bool]) -> None:
        self._reduced, self._deadline, self._breaks = reduced, deadline, breaks
        inputs = len(reduced.centre)
        self._quick = Dual(reduced.layers, inputs, torch.float32)
        self._exact = Dual(reduced.layers, inputs, torch.float64)
        self._quick_roots = self._quick.problems(reduced.outputs)
        self._exact_roots = self._exact.problems(reduced.outputs)
        self.solved = 0

    def _problems(self, roots: Problems, branches: _Branches) -> Problems:
        outputs = branches.outputs
        return Problems(roots.weights[:, outputs], roots.bias[outputs], branches.splits, branches.multipliers)

    def proves(self) -> bool:
        roots = self._quick_roots
        stack = [_Branches(torch.arange(len(roots)), roots.splits, roots.multipliers)]
        steps, decay = ROOT, 0.97
        while stack:
            if time.monotonic() > self._deadline:
                raise OutOfTime
            if sum(map(len, stack)) * len(roots.splits) * 8 > MOST_BYTES:
                raise TooLarge
            branches = _popped(stack, BATCH)
            problems = self._problems(roots, branches)
            solution = self._quick.solve(problems, steps, RATE, decay)
            self.solved += len(branches)
            if steps == ROOT:
                self.root = solution.bounds
            branches = replace(branches, multipliers=solution.multipliers)
            is_open = ~(solution.bounds > 0)
            if not is_open.all():
                is_open[~is_open] = ~(self._exact.bounds(self._problems(self._exact_roots, branches[~is_open])) > 0)
            steps, decay = STEPS, DECAY
            if not is_open.any():
                continue
            order = solution.bounds.argsort(descending=True)
            order = order[is_open[order]]
            solution = Solution(*(values[..., order] for values in vars(solution).values()))
            branches = branches[order]
            if self._finds_example(branches, solution) or branches.splits.all(0).any():
                return False
            stack.append(self._children(branches, solution))
        return True

    def _finds_example(self, branches: _Branches, solution: Solution) -> bool:
        inputs = solution.variables[: self._quick.inputs]
        problems = self._problems(self._quick_roots, branches)
        values = (problems.weights * self._quick.variables_at(inputs)).sum(0) + problems.bias
        inputs = inputs[:, values < 0].T
        return len(inputs) > 0 and self._breaks(self._reduced.centre + self._reduced.radius * inputs)

    def _children(self, branches: _Branches, solution: Solution) -> _Branches:
        dual = self._quick
        above = (-solution.coefficients).relu()
        gaps = (solution.variables[dual.inputs :] - solution.inner.relu()).relu()
        scores = above * (gaps + MIX * dual.intercept)
        scores = scores + 1e-4 * solution.coefficients.abs() * dual.intercept
        scores = scores.nan_to_num(0).masked_fill_(branches.splits != 0, -1)
        count = len(branches)
        width = min(max(LEAST, WIDTH // count), MOST, len(scores))
        scores, neurons = scores.topk(width, 0)
        neurons = torch.where(scores < 0, neurons[:1], neurons)
        parents = torch.arange(count)
        if width > 1:
            children = self._split(branches, solution, parents.repeat(width), neurons.flatten())
            tried = dual.solve(self._problems(self._quick_roots, children), LOOK + 1, RATE, DECAY)
            gains = tried.bounds.view(width, count, 2).clamp(max=0) - solution.bounds[:, None]
            gains = gains - gains.amin((0, 2), keepdim=True).clamp(max=0)
            best = (gains + 1e-3 * gains.amax((0, 2), keepdim=True)).prod(2).argmax(0)
            columns = (2 * (best * count + parents)[:, None] + torch.arange(2)).flatten()
            return replace(children, multipliers=tried.multipliers)[columns]
        return self._split(branches, solution, parents, neurons[0])

    def _split(self, branches: _Branches, solution: Solution, parents: Tensor, neurons: Tensor) -> _Branches:
        parents, neurons = parents.repeat_interleave(2), neurons.repeat_interleave(2)
        children = branches[parents]
        columns = torch.arange(len(parents))
        units = solution.coefficients[neurons, parents].abs().nan_to_num(1).clamp(1e-12, 1e12) * UNIT
        children.splits[neurons, columns] = units * (1 - 2 * (columns % 2))
        children.multipliers[neurons, columns] = 0
        return children


def _popped(stack: list[_Branches], count: int) -> _Branches:
    parts = []
    while stack and count > 0:
        part = stack.pop()
        if len(part) > count:
            stack.append(part[:-count])
            part = part[-count:]
        parts.append(part)
        count -= len(part)
    return _Branches.joined(parts)
