"""The operators that a function runs, as a graph for batches of any size.

Watching operators works alike for Python modules, TorchScript and exported programs. What does not depend on the
inputs becomes a constant.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from harness.models.network import Function

# These take values out of torch, where no operator shows what is done with them.
EXITS = ("numpy", "tolist", "__array__", "__dlpack__")


class Unrecordable(Exception):
    """The function does something that a graph cannot repeat."""


class OtherPath(Exception):
    """A graph got a batch on which the function would branch otherwise than it did when it was recorded."""


def recorded_graph(function: Function, first: Tensor, second: Tensor) -> fx.GraphModule:
    """Record two runs on other samples. A number that grows with their sizes becomes a multiple of the batch size."""
    builder = _Builder(len(first), len(second))
    for step, twin_step in zip(_steps(function, first), _steps(function, second), strict=True):
        builder.add(step, twin_step)
    return builder.finished()


@dataclass(frozen=True)
class _Result:
    """The result of an earlier step. Number 0 is the batch."""

    number: int


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Any]
    arguments: Any
    options: Any


def _steps(function: Function, batch: Tensor) -> list[_Step]:
    """The last one gives the function's result."""
    recorder = _Recorder(batch)
    with torch.no_grad(), _NoExits(), recorder:
        logits = function(batch)
    recorder.add(torch.ops.aten.alias.default, (logits,), {})
    return recorder.steps


class _NoExits(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in EXITS:
            raise Unrecordable
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    def __init__(self, batch: Tensor) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        # By the id of each tensor that depends on the batch. The tensor is kept, so that its id stays in use.
        self._results = {id(batch): (_Result(0), batch)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports its compiler, which takes seconds.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operands: list[Any] = []
        fx.node.map_aggregate((args, kwargs), operands.append)
        if not any(id(operand) in self._results for operand in operands):
            return result
        writes_to_a_constant = func._schema.is_mutable and id(args[0]) not in self._results
        if writes_to_a_constant or torch.Tag.dynamic_output_shape in func.tags:
            raise Unrecordable
        recorded = self.add(func, args, kwargs or {})
        if isinstance(result, Tensor):
            self._results[id(result)] = recorded, result
        elif isinstance(result, tuple | list):
            for index, part in enumerate(result):
                if part is not None:
                    self._results[id(part)] = self.add(operator.getitem, (recorded, index), {}), part
        elif result is not None:
            self.add(_expect, (recorded, result), {})
        return result

    def add(self, function: Callable[..., Any], arguments: Any, options: Any) -> _Result:
        def referred_to(value: Any) -> Any:
            return self._results[id(value)][0] if id(value) in self._results else value

        self.steps.append(_Step(function, *fx.node.map_aggregate((arguments, options), referred_to)))
        return _Result(len(self.steps))


@fx.node.has_side_effect
def _expect(value: object, recorded: object) -> None:
    if value != recorded:
        raise OtherPath


class _Builder:
    """Merges two runs into one graph."""

    def __init__(self, first_rows: int, second_rows: int) -> None:
        self._sizes = first_rows, second_rows
        self._constants = nn.Module()
        self._graph = fx.Graph()
        self._nodes = [self._graph.placeholder("batch")]
        self._rows = self._graph.call_function(len, (self._nodes[0],))

    def add(self, first: _Step, second: _Step) -> None:
        if first.function is not second.function:
            raise Unrecordable
        arguments = self._merged(first.arguments, second.arguments)
        options = {name: self._merged(value, second.options[name]) for name, value in first.options.items()}
        self._nodes.append(self._graph.call_function(first.function, tuple(arguments), options))

    def finished(self) -> fx.GraphModule:
        self._graph.output(self._nodes[-1])
        return fx.GraphModule(self._constants, self._graph)

    def _merged(self, first: Any, second: Any) -> Any:
        if isinstance(first, tuple | list):
            return [self._merged(*pair) for pair in zip(first, second, strict=True)]
        if isinstance(first, Tensor):
            if not torch.equal(first, second):
                raise Unrecordable
            name = f"constant_{len(self._graph.nodes)}"
            self._constants.register_buffer(name, first.detach())
            return self._graph.get_attr(name)
        if first == second or repr(first) == repr(second) == "nan":
            return self._nodes[first.number] if isinstance(first, _Result) else first
        first_rows, second_rows = self._sizes
        if not isinstance(first, int) or first * second_rows != second * first_rows:
            raise Unrecordable
        scaled = self._graph.call_function(operator.mul, (self._rows, first))
        return self._graph.call_function(operator.floordiv, (scaled, first_rows))
