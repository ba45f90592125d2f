"""What counts as a success. A goal gives the margin that attacks climb, and the test that verification applies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Goal(ABC):
    """What the attacker wants of each row of a batch.

    Every field is a tensor with one entry a row, so a goal is indexed and moved like the batch itself.
    """

    # The class that each row is to leave or to reach. Other libraries' attacks know a goal by this alone.
    classes: Tensor

    @abstractmethod
    def accepts(self, predictions: Tensor) -> Tensor:
        """Return whether each prediction is a success. The rows broadcast, so one may judge many predictions."""

    @abstractmethod
    def margin(self, logits: Tensor) -> Tensor:
        """Return how far each row is beyond the decision boundary. A positive margin is a success."""

    def reached(self, logits: Tensor) -> Tensor:
        """Return whether each row's logits are a success. Logits that are not finite predict nothing, and never are."""
        return self.accepts(logits.argmax(1)) & logits.isfinite().all(1)

    def smooth_margin(self, logits: Tensor) -> Tensor:
        """Return a form of the margin whose gradient takes in all the classes at once."""
        return self.margin(logits)

    def leads(self, logits: Tensor) -> Tensor:
        """Return the margin by way of each class, for a goal that several can reach. The highest is the margin."""
        return self.margin(logits)[:, None].expand_as(logits).clone()

    def via(self, rivals: Tensor) -> "Goal":
        """Return the goal whose margin is each row's lead by way of this one class."""
        return self

    def reached_via(self, rivals: Tensor, logits: Tensor) -> Tensor:
        """Return, shaped (row, answer), whether each of these answers gives the row's rival."""
        return logits.argmax(1) == rivals[:, None]

    def met_by(self, truth: NDArray[Any]) -> Tensor:
        """Return, shaped (row, sample) and on the CPU, whether each sample's `Split.truth` would be a success."""
        return self.to("cpu")[:, None].accepts(torch.from_numpy(truth))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: Any) -> Self:
        return self._mapped(lambda values: values[rows])

    def to(self, device: torch.device | str) -> Self:
        return self._mapped(lambda values: values.to(device))

    def repeated(self, times: int) -> Self:
        """Return the goal for a batch that holds each row so many times in succession."""
        return self._mapped(lambda values: values.repeat_interleave(times, 0))

    def split(self, size: int) -> Sequence[Self]:
        return [self] if len(self) <= size else [self[start : start + size] for start in range(0, len(self), size)]

    def distinct(self) -> tuple[Self, list[int]]:
        """Return the rows that differ, and the position of each row among those."""
        table = np.column_stack([values.cpu().numpy() for values in vars(self).values()])
        _, firsts, positions = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return self[firsts.tolist()], positions.ravel().tolist()

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(function, vars(self).values()))


class Misclassify(Goal):
    """Any class but the label is a success."""

    def accepts(self, predictions: Tensor) -> Tensor:
        return predictions != self.classes

    def margin(self, logits: Tensor) -> Tensor:
        label, others = _chosen_and_others(logits, self.classes)
        return others.amax(1) - label

    def smooth_margin(self, logits: Tensor) -> Tensor:
        label, others = _chosen_and_others(logits, self.classes)
        return others.logsumexp(1) - label

    def leads(self, logits: Tensor) -> Tensor:
        labels = self.classes[:, None]
        return (logits - logits.gather(1, labels)).scatter_(1, labels, -torch.inf)

    def via(self, rivals: Tensor) -> Goal:
        return _Overtake(self.classes, torch.stack([rivals, self.classes], 1))


class Target(Goal):
    """Only the row's target class is a success."""

    def accepts(self, predictions: Tensor) -> Tensor:
        return predictions == self.classes

    def margin(self, logits: Tensor) -> Tensor:
        target, others = _chosen_and_others(logits, self.classes)
        return -(others.amax(1) - target)

    def smooth_margin(self, logits: Tensor) -> Tensor:
        target, others = _chosen_and_others(logits, self.classes)
        return -(others.logsumexp(1) - target)


@dataclass(frozen=True, eq=False)
class _Overtake(Misclassify):
    """Any mistake is still a success, but the margin is that of one rival over the label."""

    # Each row's rival and label.
    pairs: Tensor

    def margin(self, logits: Tensor) -> Tensor:
        chosen = logits.gather(1, self.pairs)
        return chosen[:, 0] - chosen[:, 1]

    smooth_margin = margin


@dataclass(frozen=True, eq=False)
class Flip(Misclassify):
    """A change in any label of a multi-label model is a success. Each label is a rival of class 0, the right answer.

    Its logits are the labels' leads of `models.multi_label`, and its predictions the classes of `as_classes`.
    """

    # Shaped as the logits: positive where the row lacks the label, negative where it has it, and 0 in the first column.
    signs: Tensor

    @classmethod
    def of(cls, truth: Tensor, weights: Sequence[float] = ()) -> Self:
        """Return the goal for rows that have these labels. See `MultiLabel.weights`."""
        signs = 1 - 2.0 * truth
        signs = signs * signs.new_tensor(weights or [1])
        return cls(truth.new_zeros(len(truth), dtype=torch.long), torch.nn.functional.pad(signs, (1, 0)))

    @property
    def truth(self) -> Tensor:
        return self.signs[..., 1:] < 0

    def as_classes(self, logits: Tensor) -> Tensor:
        """Return logits in which class 0 is on top if all labels are right, and else that of the most wrong label."""
        return logits * self.signs

    def reached(self, logits: Tensor) -> Tensor:
        return (self.as_classes(logits).amax(-1) > 0) & logits.isfinite().all(1)

    def margin(self, logits: Tensor) -> Tensor:
        return self.as_classes(logits)[:, 1:].amax(1)

    def smooth_margin(self, logits: Tensor) -> Tensor:
        return self.as_classes(logits)[:, 1:].logsumexp(1)

    def leads(self, logits: Tensor) -> Tensor:
        return self.as_classes(logits).masked_fill_(self.signs == 0, -torch.inf)

    def via(self, rivals: Tensor) -> Goal:
        return _FlipOne(self.classes, self.signs, rivals)

    def reached_via(self, rivals: Tensor, logits: Tensor) -> Tensor:
        return logits.T[rivals] * self.signs.gather(1, rivals[:, None]) > 0

    def met_by(self, truth: NDArray[Any]) -> Tensor:
        # Each label that differs takes 2 off the product of the signs.
        others, signs = Flip.of(torch.from_numpy(truth)).signs, self.signs.cpu().sign()
        return signs @ others.T < signs.shape[1] - 2


@dataclass(frozen=True, eq=False)
class _FlipOne(Flip):
    """Any flip is still a success, but the margin is that of one label."""

    rivals: Tensor

    def margin(self, logits: Tensor) -> Tensor:
        return self.as_classes(logits).gather(1, self.rivals[:, None])[:, 0]

    smooth_margin = margin


def any_mistake(truth: Tensor, weights: Sequence[float] = ()) -> Goal:
    """Return the goal of an untargeted attack, for what `Split.truth` gives."""
    return Flip.of(truth, weights) if truth.ndim == 2 else Misclassify(truth)


def _chosen_and_others(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logit of each row's class, and the logits with that one masked."""
    columns = classes[:, None]
    return logits.gather(1, columns)[:, 0], logits.scatter(1, columns, -torch.inf)
