"""Many subproblems at once, as branch and bound bounds them, and the stack on which they wait."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch


@dataclass(frozen=True)
class Stacked:
    """Fields of arrays or of tensors, each with an entry for each subproblem along `axis`, which is 0 or -1."""

    axis: ClassVar[int] = -1

    def __len__(self) -> int:
        return int(next(iter(vars(self).values())).shape[self.axis])

    def __getitem__(self, entries: Any) -> Self:
        index = (..., entries) if self.axis else entries
        return type(self)(*(values[index] for values in vars(self).values()))

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*((torch.cat if torch.is_tensor(each[0]) else np.concatenate)(each, cls.axis) for each in fields))


Part = TypeVar("Part", bound=Stacked)


def popped(waiting: list[Part], count: int) -> Part:
    """Take the last `count` subproblems off the stack, or all that it has."""
    top = waiting.pop()
    while waiting and len(top) < count:
        top = top.joined(waiting.pop(), top)
    if len(top) > count:
        # A slice would keep the memory of those that leave.
        waiting.append(top[np.arange(len(top) - count)])
    return top[-count:]
