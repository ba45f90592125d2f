"""Builds the network of one sample of a batch, by following each entry of each tensor.

Every entry has an id. A positive id is a position among all the values of the network, 0 marks a constant, and a
negative id names the other sample on which the entry depends. Moving entries only moves their ids, so it adds no layer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.refusal import CannotBound
from harness.attacks.proofs.values import Value

CONSTANT = 0
# What `owners` gives for the sample that is followed.
FOLLOWED = 1
# Far smaller networks are already beyond a proof. These keep reading a large one from filling the memory.
MOST_VALUES = 4_000_000
MOST_WEIGHTS = 20_000_000


@dataclass(frozen=True)
class Entries:
    """A tensor's ids, and its values in the run that is watched, of which only the constants count. Both on the CPU."""

    ids: Tensor
    values: Tensor

    @property
    def is_constant(self) -> bool:
        return not self.ids.any()

    def __getitem__(self, index: Any) -> "Entries":
        return self.moved(lambda tensor: tensor[index])

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Entries":
        return Entries(move(self.ids), move(self.values))


def owners(ids: Tensor) -> Tensor:
    """Return whose each group of entries on the last axis is: CONSTANT, FOLLOWED, or the id of another sample."""
    each = ids.clamp_max(FOLLOWED)
    lowest, highest = each.aminmax(dim=-1)
    found = highest.where(highest != CONSTANT, lowest)
    if ((each != found[..., None]) & (each != CONSTANT)).any():
        raise CannotBound("a model that mixes the samples of a batch", "Make it treat each sample alone.")
    return found


def in_any_order(operation: Callable[[Value, Any], Value]) -> Callable[..., Value]:
    """Return the rule for `Builder.each` of a commutative operation, either of whose terms may be the constant."""
    return lambda first, second: operation(first, second) if isinstance(first, Value) else operation(second, first)


class Builder:
    def __init__(self, inputs: int) -> None:
        self.network = Network(inputs, torch.float64)
        # By the number of a value: the activation whose results it stands for, and the value that went into that.
        self._activations: dict[int, tuple[str, Value]] = {}
        self._weights = 0

    def ids(self, value: Value) -> Tensor:
        start = 1 + sum(self.network.sizes[: value.number])
        if start + len(value) > MOST_VALUES:
            raise _too_large(f"{MOST_VALUES:,} values")
        return torch.arange(start, start + len(value))

    def constant(self, entries: Entries, otherwise: str = "weights that depend on the input") -> Tensor:
        """Return the values in float64. `otherwise` names what is refused if they are not constant."""
        if not entries.is_constant:
            raise CannotBound(otherwise)
        if not entries.values.isfinite().all():
            raise CannotBound("a constant that is infinite or NaN", "Make it a finite number.")
        return entries.values.double()

    def weights(self, entries: Entries) -> Tensor:
        self._weights += entries.values.numel()
        if self._weights > MOST_WEIGHTS:
            raise _too_large(f"{MOST_WEIGHTS:,} weights")
        return self.constant(entries)

    def value(self, entries: Entries) -> Value:
        """Return the value that holds these entries, which are the followed sample's or constant."""
        ids = entries.ids.flatten().contiguous()
        starts = torch.tensor([1, *self.network.sizes]).cumsum(0)
        numbers = torch.bucketize(ids, starts, right=True) - 1
        total = None
        for number in numbers[ids != CONSTANT].unique().tolist() or [0]:
            if number in self._activations:
                name, _ = self._activations[number]
                raise CannotBound(f"a {name} whose results are worked on further", "It takes one as the last step.")
            part = Value(self.network, number)[(ids - starts[number]).where(numbers == number, -1)]
            total = part if total is None else total + part
        assert total is not None
        constants = entries.values.flatten().where(ids == CONSTANT, 0)
        return total + self.constant(Entries(torch.zeros(()), constants))

    def each(self, rule: Callable[..., Value], *operands: Entries) -> Tensor:
        """Return the ids of an operation entry by entry. `rule` gets a `Value`, or a flat tensor, for each operand."""
        shape = torch.broadcast_tensors(*(operand.ids for operand in operands))[0].shape
        spread = [operand.moved(lambda tensor: tensor.expand(shape)) for operand in operands]
        ids = owners(torch.stack([operand.ids for operand in spread], -1))
        is_followed = ids == FOLLOWED
        if is_followed.any():
            parts = [operand[is_followed] for operand in spread]
            terms = [self.constant(part) if part.is_constant else self.value(part) for part in parts]
            ids[is_followed] = self.ids(rule(*terms))
        return ids

    def by_group(self, rule: Callable[[Value], Value], groups: Entries, size: int) -> Tensor:
        """Return the ids of an operation that makes `size` entries of each group on the last axis.

        `rule` gets all the followed sample's groups in one value.
        """
        found = owners(groups.ids)
        ids = found[..., None].repeat(*[1] * found.ndim, size)
        is_followed = found == FOLLOWED
        if is_followed.any():
            ids[is_followed] = self.ids(rule(self.value(groups[is_followed]))).view(-1, size)
        return ids

    def activated(self, name: str, scores: Value) -> Value:
        """Return a stand-in for the results of an activation, which may be nothing but the model's outputs."""
        results = Value(self.network, self.network.pick(scores.number, torch.arange(len(scores))))
        self._activations[results.number] = name, scores
        return results

    def finished(self, outputs: Entries) -> tuple[Network, str | None]:
        """Return the network of these outputs without their last activation, and the name of that."""
        for number, (name, scores) in self._activations.items():
            if torch.equal(outputs.ids, self.ids(Value(self.network, number))):
                return scores.as_output(), name
        return self.value(outputs).as_output(), None


def _too_large(size: str) -> CannotBound:
    return CannotBound(f"a network of over {size}", "Proofs succeed only on networks of a few small layers.")
