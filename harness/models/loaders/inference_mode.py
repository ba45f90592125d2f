"""Running a torch module in inference mode, whichever mode it is in or was saved in."""

import copy
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
from torch import nn

Exported = TypeVar("Exported", torch.fx.Graph, torch.fx.GraphModule)

# By a word in an operator's name: its arguments, and their values in inference mode.
SWITCHES: dict[str, dict[str, bool | float]] = {
    "dropout": {"train": False},
    "lstm": {"train": False},
    "gru": {"train": False},
    "rnn": {"train": False},
    "rrelu": {"training": False},
    "attention": {"dropout_p": 0.0},
    "batch_norm": {"training": False},
    "instance_norm": {"use_input_stats": False},
}
SWITCHED_NOTE = (
    "its graph was saved in training mode, and is switched to inference; to keep dropout on, use model.factory"
)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Calls the module's own eval(), which may keep a layer random on purpose, and restores its mode after."""
    modes = {layer: getattr(layer, "training", False) for layer in module.modules()}
    if not any(modes.values()):
        yield
        return
    # An exported module has no mode to switch.
    with suppress(NotImplementedError):
        module.eval()
    try:
        yield
    finally:
        with suppress(NotImplementedError):
            module.train(modes[module])
        for layer, training in modes.items():
            if getattr(layer, "training", False) != training:
                layer.training = training


def without_training_constants(module: nn.Module) -> nn.Module:
    """A copy in inference mode, or the module itself if it needs none.

    Exporting and tracing fix the mode of dropout and batch norm as constants, which eval() cannot reach.
    """
    if isinstance(module, torch.fx.GraphModule) and any(_exported_switches(module)):
        module = copy_exported(module)
        switch_exported(module)
    elif isinstance(module, torch.jit.ScriptModule) and any(_traced_switches(module)):
        # A deep copy would share the graph.
        file = io.BytesIO()
        torch.jit.save(module, file)
        module = torch.jit.load(io.BytesIO(file.getvalue()))
        for graph, node, position, value in list(_traced_switches(module)):
            with graph.insert_point_guard(node):
                node.replaceInput(position, graph.insertConstant(value))
    return module


def copy_exported(exported: Exported) -> Exported:
    # Copying makes torch warn about its own deprecated classes, which the user can do nothing about.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return copy.deepcopy(exported)


def switch_exported(module: torch.fx.GraphModule) -> bool:
    """Changes the module. Returns whether anything in it was in training mode."""
    switches = list(_exported_switches(module))
    for node, position, name, value in switches:
        if position < len(node.args):
            node.update_arg(position, value)
        else:
            node.update_kwarg(name, value)
    for part in _graph_modules(module):
        part.recompile()
    return bool(switches)


def _graph_modules(module: nn.Module) -> list[torch.fx.GraphModule]:
    return [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]


def _exported_switches(module: nn.Module) -> Iterator[tuple[torch.fx.Node, int, str, bool | float]]:
    for part in _graph_modules(module):
        for node in part.graph.nodes:
            schema = getattr(node.target, "_schema", None)
            if schema:
                names = [argument.name for argument in schema.arguments]
                arguments = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
                for name, value in _switches(schema.name, arguments).items():
                    yield node, names.index(name), name, value


def _traced_switches(module: nn.Module) -> Iterator[tuple[Any, Any, int, bool | float]]:
    """A module that was traced in inference mode has its dropout on by design, and is left alone."""
    for part in module.modules():
        if not getattr(part, "training", False):
            continue
        compiled: Any = part._c
        for method in compiled._method_names():
            graph = compiled._get_method(method).graph
            for node in graph.nodes():
                if not node.kind().startswith("aten::") or node.schema() == "(no schema)":
                    continue
                names = [argument.name for argument in torch._C.parse_schema(node.schema()).arguments]
                arguments = dict(zip(names, map(_constant, node.inputs()), strict=False))
                for name, value in _switches(node.kind(), arguments).items():
                    yield graph, node, names.index(name), value


def _constant(value: Any) -> Any:
    return value.toIValue() if value.node().kind() == "prim::Constant" else value


def _switches(operator: str, arguments: dict[str, Any]) -> dict[str, bool | float]:
    """The arguments to change, with their new values."""
    if "_norm" in operator and arguments.get("running_mean") is None:
        # Without running statistics, a layer uses those of its input in either mode.
        return {}
    changes = {}
    for word, switches in SWITCHES.items():
        for name, value in switches.items():
            current = arguments.get(name)
            if word in operator and isinstance(current, int | float) and current != value:
                changes[name] = value
    return changes
