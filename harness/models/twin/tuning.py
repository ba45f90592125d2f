"""Rewrites of a recorded graph that change nothing but its speed and its rounding.

torch.compile is no help here: it takes 3 to 45 s to compile a model, and gains at most 2%. bfloat16 halves the
time of a wide layer, but its gradients led the race to fewer successes on hardened models.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from harness.models.twin.kernels import TiledConvolution, channels_last, stored_by_column, tile_for
from harness.models.twin.tiled_gradient import VECTOR_WIDTH

aten = torch.ops.aten
RELUS = (aten.relu.default, aten.relu_.default)
POOLING = aten.max_pool2d_with_indices.default
COPIES = ((aten.mul.Tensor, 1), (aten.add.Tensor, 0))
# Each makes a new tensor, which its own gradient does not need.
OVERWRITABLE = (aten.convolution.default, aten.addmm.default, aten.add.Tensor)


def has_convolutions(module: fx.GraphModule) -> bool:
    return bool(_calls(module, aten.convolution.default, aten._convolution.default))


def tune(module: fx.GraphModule) -> None:
    module.graph.eliminate_dead_code()
    # Tracing records another operator, whose further arguments only choose among cuDNN's kernels.
    for node in _calls(module, aten._convolution.default):
        node.target, node.args = aten.convolution.default, node.args[:9]
    for node in _convolutions(module):
        _skip_copies(node)
        _fold_batch_norm(module, node)
    for node in _calls(module, *RELUS):
        _pool_first(module, node)
    for node in _calls(module, aten.relu.default):
        if _may_overwrite(_source(node)):
            node.target = aten.relu_.default
    for node in _convolutions(module):
        _pad_channels(module, node)
    # A view needs the layout that the function had.
    for node in _calls(module, aten.view.default, aten._unsafe_view.default):
        node.target = aten.reshape.default
    for node in _calls(module, aten.addmm.default):
        if (transposed := _constant(module, node.args[2])) is not None:
            _set_argument(module, node, 2, stored_by_column(_flatten_as_stored(module, node, transposed).T).T)
    for number, node in enumerate(list(_convolutions(module))):
        _use_channels_last(module, node, is_first=number == 0)
        _tile_gradient(module, node)
    module.graph.eliminate_dead_code()
    module.recompile()


def _skip_copies(convolution: fx.Node) -> None:
    """Samples are rescaled even to their own range, in case the model overwrites them. A convolution does not."""
    source = _source(convolution)
    while len(source.all_input_nodes) == 1 and (source.target, *source.args[1:]) in COPIES and _only_user(source):
        copy, source = source, _source(source)
        convolution.update_arg(0, source)
        convolution.graph.erase_node(copy)


def _fold_batch_norm(module: fx.GraphModule, convolution: fx.Node) -> None:
    norm = _only_user(convolution)
    if norm is None or norm.target is not aten.native_batch_norm.default or not (result := _first_result(norm)):
        return
    *tensors, training, _, epsilon = norm.args[1:]
    operands = [*convolution.args[1:3], *tensors]
    if training or any(operand is not None and _constant(module, operand) is None for operand in operands):
        return
    weight, bias, scale, shift, mean, variance = (_constant(module, operand) for operand in operands)
    folded = nn.utils.fuse_conv_bn_weights(weight, bias, mean, variance, epsilon, scale, shift)  # type: ignore[arg-type]
    for position, values in enumerate(folded, 1):
        _set_argument(module, convolution, position, values.detach())
    result.replace_all_uses_with(convolution)
    module.graph.erase_node(result)
    module.graph.erase_node(norm)


def _pool_first(module: fx.GraphModule, relu: fx.Node) -> None:
    """Max pooling and ReLU commute, and the pooled map is smaller."""
    pooling = _only_user(relu)
    if pooling is None or pooling.target is not POOLING or not _only_user(_source(relu)):
        return
    if result := _first_result(pooling):
        pooling.update_arg(0, relu.args[0])
        result.replace_all_uses_with(relu)
        relu.update_arg(0, result)
        relu.target = aten.relu_.default
        result.append(relu)


def _may_overwrite(node: fx.Node) -> bool:
    is_pooled = node.target is operator.getitem and _source(node).target is POOLING
    return (is_pooled or node.target in OVERWRITABLE) and _only_user(node) is not None


def _pad_channels(module: fx.GraphModule, convolution: fx.Node) -> None:
    """Zero filters fill whole SIMD vectors, where nothing but the next convolution reads their maps."""
    reader = _only_user(convolution)
    while reader and reader.target in (*RELUS, POOLING):
        result = _first_result(reader) if reader.target is POOLING else reader
        reader = result and _only_user(result)
    if reader is None or reader not in _convolutions(module) or {convolution.args[8], reader.args[8]} != {1}:
        return
    weight, bias, next_weight = (_constant(module, operand) for operand in (*convolution.args[1:3], reader.args[1]))
    assert weight is not None and next_weight is not None
    extra = -len(weight) % VECTOR_WIDTH
    if not extra or (bias is None and convolution.args[2] is not None):
        return
    _set_argument(module, convolution, 1, _with_zeros(weight, 0, extra))
    _set_argument(module, reader, 1, _with_zeros(next_weight, 1, extra))
    if bias is not None:
        _set_argument(module, convolution, 2, _with_zeros(bias, 0, extra))


def _with_zeros(values: Tensor, axis: int, count: int) -> Tensor:
    return torch.cat([values, values.new_zeros(*values.shape[:axis], count, *values.shape[axis + 1 :])], axis)


def _flatten_as_stored(module: fx.GraphModule, dense: fx.Node, weight: Tensor) -> Tensor:
    """Let a dense layer read a convolution's maps with their channels last, and return its weight for that order."""
    flat = dense.args[1]
    if not isinstance(flat, fx.Node) or flat.target is not aten.reshape.default or not _only_user(flat):
        return weight
    maps = _source(flat)
    while maps.target in (*RELUS, POOLING, operator.getitem, aten.add.Tensor):
        maps = _source(maps)
    filters = _constant(module, maps.args[1]) if maps in _convolutions(module) else None
    if filters is None or len(weight) % len(filters):
        return weight
    with module.graph.inserting_before(flat):
        flat.update_arg(0, module.graph.call_function(aten.permute.default, (flat.args[0], [0, 2, 3, 1])))
    return weight.unflatten(0, (len(filters), -1)).transpose(0, 1).flatten(0, 1)


def _use_channels_last(module: fx.GraphModule, node: fx.Node, *, is_first: bool) -> None:
    weight = _constant(module, node.args[1])
    assert weight is not None
    weight = weight.to(memory_format=torch.channels_last)
    _set_argument(module, node, 1, weight)
    if is_first:
        with module.graph.inserting_before(node):
            node.update_arg(0, module.graph.call_function(channels_last, (node.args[0],)))


def _tile_gradient(module: fx.GraphModule, node: fx.Node) -> None:
    arguments: Any = node.args
    _, weight, bias, (stride, *strides), (padding, *paddings), dilation, _, _, groups = arguments
    weight = _constant(module, weight)
    assert weight is not None
    is_square = weight.shape[2] == weight.shape[3] and {*strides} <= {stride} and {*paddings} <= {padding}
    is_plain = is_square and {*dilation, groups} == {1} and (bias is None or bias.op == "get_attr")
    if is_plain and (tile := tile_for(weight, stride)):
        name = f"tiled_{node.name}"
        module.add_submodule(name, TiledConvolution(weight, _constant(module, bias), stride, padding, tile))
        with module.graph.inserting_before(node):
            node.replace_all_uses_with(module.graph.call_module(name, node.args[:1]))


def _convolutions(module: fx.GraphModule) -> Iterator[fx.Node]:
    """Find the convolutions of images that have fixed weights and are not transposed."""
    for node in _calls(module, aten.convolution.default):
        weight = _constant(module, node.args[1])
        if weight is not None and weight.ndim == 4 and not node.args[6]:
            yield node


def _calls(module: fx.GraphModule, *functions: object) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.target in functions]


def _source(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _first_result(node: fx.Node) -> fx.Node | None:
    """Return the first of an operator's several results, if the others go unused."""
    user = _only_user(node)
    return user if user and user.target is operator.getitem and user.args[1] == 0 else None


def _constant(module: fx.GraphModule, argument: object) -> Tensor | None:
    is_constant = isinstance(argument, fx.Node) and argument.op == "get_attr"
    return module.get_buffer(argument.target) if is_constant else None  # type: ignore[attr-defined]


def _set_argument(module: fx.GraphModule, node: fx.Node, position: int, values: Tensor) -> None:
    name = f"{node.name}_argument_{position}"
    module.register_buffer(name, values)
    with module.graph.inserting_before(node):
        node.update_arg(position, module.graph.get_attr(name))
