"""An ONNX graph as a torch function. An operator or an attribute that is not named here is refused."""

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch
from torch import Tensor
from torch.nn import functional

from harness.attacks.proofs.reading.margins import Margins, averaged, convolved, flat_margins, max_pooled, same_margins
from harness.attacks.proofs.refusal import CannotBound
from harness.models.network import Function

STANDARD_DOMAINS = ("", "ai.onnx")
TYPES: dict[int, torch.dtype] = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.DOUBLE: torch.float64,
    onnx.TensorProto.INT32: torch.int32,
    onnx.TensorProto.INT64: torch.int64,
    onnx.TensorProto.BOOL: torch.bool,
}
# Before this version, a softmax takes all the axes from its own on as one.
SOFTMAX_OF_ONE_AXIS = 13
Sizes = list[int]


def in_torch(model: onnx.ModelProto, output: str, folder: Path) -> Function:
    """Return the function to one output. `folder` holds any weights that the model keeps in other files."""
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    version = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)
    needed, steps = {output}, []
    for node in reversed(model.graph.node):
        if needed & set(node.output) - {""}:
            needed |= set(node.input)
            steps.append((node, _operator(node, version, folder)))
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    weights = {name: _tensor(stored[name], folder) for name in needed & stored.keys()}
    (given,) = (value for value in model.graph.input if value.name not in stored)
    dtype = _type(given.type.tensor_type.elem_type)

    def function(batch: Tensor) -> Tensor:
        values: dict[str, Any] = {"": None, given.name: batch.to(dtype), **weights}
        for node, operator in reversed(steps):
            try:
                results = operator(*(values[name] for name in node.input))
            except (KeyError, RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
                raise CannotBound(f"this form of the operator {node.op_type}") from error
            results = results if isinstance(results, tuple) else (results,)
            values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
        return values[output]

    return function


def _operator(node: onnx.NodeProto, version: int, folder: Path) -> Callable[..., Any]:
    if node.domain not in STANDARD_DOMAINS or node.op_type not in OPERATORS:
        raise CannotBound(f"the operator {node.domain}{'.' * bool(node.domain)}{node.op_type}")
    operator = OPERATORS[node.op_type]
    known = inspect.signature(operator).parameters
    context = {"version": version, "results": len(node.output)}
    attributes: dict[str, Any] = {name: value for name, value in context.items() if name in known}
    for attribute in node.attribute:
        if attribute.name not in known:
            raise CannotBound(f"the operator {node.op_type} with the attribute {attribute.name}")
        value = onnx.helper.get_attribute_value(attribute)
        value = _tensor(value, folder) if isinstance(value, onnx.TensorProto) else value
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return partial(operator, **attributes)


def _type(number: int) -> torch.dtype:
    if number not in TYPES:
        name = onnx.TensorProto.DataType.Name(number).lower()
        raise CannotBound(f"values in {name}", "It takes models that compute in float32 or float64.")
    return TYPES[number]


def _tensor(stored: onnx.TensorProto, folder: Path) -> Tensor:
    _type(stored.data_type)
    return torch.from_numpy(np.array(onnx.numpy_helper.to_array(stored, str(folder))))


def _listed(values: Tensor | Sizes | None) -> Any:
    """Newer versions take as an input what older ones take as an attribute."""
    return values.tolist() if isinstance(values, Tensor) else values


def _margins(x: Tensor, auto_pad: str, pads: Sizes | None, *window: Sizes) -> Margins:
    axes = x.ndim - 2
    if auto_pad.startswith("SAME"):
        return [pair if auto_pad == "SAME_UPPER" else pair[::-1] for pair in same_margins(x, *window)]
    return list(zip(pads[:axes], pads[axes:], strict=True)) if pads and auto_pad != "VALID" else [(0, 0)] * axes


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes | None = None,
    group: int = 1,
    kernel_shape: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Tensor:
    strides, dilations = (sizes or [1] * (x.ndim - 2) for sizes in (strides, dilations))
    margins = _margins(x, auto_pad, pads, list(weight.shape[2:]), strides, dilations)
    return convolved(x, weight, bias, margins, strides, dilations, group)


def _pool(
    is_maximum: bool,
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    storage_order: int = 0,
    strides: Sizes | None = None,
) -> Tensor:
    ones = [1] * len(kernel_shape)
    if (dilations or ones) != ones:
        raise CannotBound("pooling with dilations")
    window = x, kernel_shape, _margins(x, auto_pad, pads, kernel_shape, strides or ones, ones), strides or ones
    return (
        max_pooled(*window, bool(ceil_mode))
        if is_maximum
        else averaged(*window, bool(ceil_mode), bool(count_include_pad))
    )


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    return torch.addmm(
        a.new_zeros(1) if c is None else c, a.T if transA else a, b.T if transB else b, beta=beta, alpha=alpha
    )


def _batch_norm(
    x: Tensor, *weights: Tensor, epsilon: float = 1e-5, momentum: float = 0, training_mode: int = 0, results: int
) -> Tensor:
    scale, bias, mean, variance = weights
    if training_mode or results > 1:
        raise CannotBound("batch norm that uses the statistics of the batch", "Export the model in inference mode.")
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _dropout(x: Tensor, ratio: Any = None, training: Tensor | None = None, *, seed: int = 0) -> Tensor:
    if training is not None and training:
        raise CannotBound("dropout in training mode", "Export the model in inference mode.")
    return x


def _softmax(name: str, x: Tensor, *, axis: int | None = None, version: int) -> Tensor:
    if version >= SOFTMAX_OF_ONE_AXIS:
        return getattr(x, name)(-1 if axis is None else axis)
    return getattr(x.flatten(1 if axis is None else axis), name)(-1).view(x.shape)


def _reduced(name: str, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    if not _listed(axes) and noop_with_empty_axes:
        return x
    return getattr(x, name)(_listed(axes) or list(range(x.ndim)), bool(keepdims))


def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    added = _listed(axes)
    return reduce(Tensor.unsqueeze, sorted(axis % (x.ndim + len(added)) for axis in added), x)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    for index, (start, end) in enumerate(zip(_listed(starts), _listed(ends), strict=True)):
        axis, step = index if axes is None else _listed(axes)[index], 1 if steps is None else _listed(steps)[index]
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step], dtype=torch.long))
    return x


def _gather(x: Tensor, positions: Tensor, *, axis: int = 0) -> Tensor:
    index: list[Any] = [slice(None)] * (axis % x.ndim)
    return x[*index, positions.long()]


def _gather_nd(x: Tensor, positions: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise ValueError(batch_dims)
    return x[positions.unbind(-1)]


def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, results: int) -> tuple[Tensor, ...]:
    return tuple(x.split(_listed(split) or math.ceil(x.shape[axis] / results), axis))


def _pad(x: Tensor, pads: Any, value: Any = None, *, mode: str = "constant") -> Tensor:
    margins = list(zip(_listed(pads)[: x.ndim], _listed(pads)[x.ndim :], strict=True))
    if mode == "constant":
        return functional.pad(x, flat_margins(margins), value=0 if value is None else float(value))
    if any(map(any, margins[:2])):
        raise ValueError(margins)
    return functional.pad(x, flat_margins(margins[2:]), {"reflect": "reflect", "edge": "replicate"}[mode])


def _constant(*, value: Any = None, value_float: Any = None, value_int: Any = None, value_ints: Any = None) -> Tensor:
    return torch.as_tensor(next(each for each in (value, value_float, value_int, value_ints) if each is not None))


def _filled(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(1) if value is None else value).reshape(()).expand(shape.tolist())


# Attributes are passed by name. The parameters `version` and `results` get the opset and the number of outputs.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": lambda a, b: a @ b,
    "BatchNormalization": _batch_norm,
    "MaxPool": partial(_pool, True),
    "AveragePool": partial(_pool, False),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "ReduceMean": partial(_reduced, "mean"),
    "ReduceSum": partial(_reduced, "sum"),
    "ReduceMax": partial(_reduced, "amax"),
    "ReduceMin": partial(_reduced, "amin"),
    "Relu": lambda x: x.relu(),
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "Abs": lambda x: x.abs(),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Sum": lambda *terms: reduce(torch.add, terms),
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Neg": lambda x: -x,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "Sigmoid": lambda x: x.sigmoid(),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": lambda x, *, to, saturate=1: x.to(_type(to)),
    "CastLike": lambda x, like, *, saturate=1: x.to(like.dtype),
    "Reshape": _reshape,
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_listed(axes)),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape.tolist())),
    "Pad": _pad,
    # The reader of torch functions takes the rest only on constants and shapes.
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Sqrt": lambda x: x.sqrt(),
    "Equal": lambda a, b: a == b,
    "Where": lambda condition, a, b: torch.where(condition, a, b),
}
