"""A frozen TensorFlow graph as a torch function. An operator that is not named here is refused.

TensorFlow itself computes whatever does not depend on the input's values, such as weights and shapes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harness.attacks.proofs.reading.margins import Margins, averaged, convolved, max_pooled, same_margins
from harness.attacks.proofs.refusal import CannotBound
from harness.models.network import Function
from harness.models.tensorflow import placed_on, tf


def in_torch(frozen: Any) -> Function:
    if not hasattr(frozen, "prune"):
        raise CannotBound("a model that changes its variables as it runs")
    given, output = frozen.inputs[0], frozen.outputs[0]
    steps = _steps(given, output)
    for step in steps:
        if step.type not in OPERATORS:
            raise CannotBound(f"the operator {step.type}")
        for tensor in (*step.inputs, step.outputs[0]):
            if tensor.dtype not in (tf.float32, tf.float64, tf.int32, tf.int64):
                raise CannotBound(
                    f"values in {tensor.dtype.name}", "It takes models that compute in float32 or float64."
                )
    varying = {given.op, *steps}
    constants = {tensor.name: tensor for step in steps for tensor in step.inputs if tensor.op not in varying}
    constants_for = frozen.prune(given, list(constants.values()))

    def function(batch: Tensor) -> Tensor:
        with placed_on("cpu"):
            found = constants_for(tf.zeros(batch.shape))
        values = {name: torch.from_numpy(np.array(value)) for name, value in zip(constants, found, strict=True)}
        values[given.name] = batch
        for step in steps:
            try:
                values[step.outputs[0].name] = OPERATORS[step.type](step, *(values[each.name] for each in step.inputs))
            except (KeyError, RuntimeError, TypeError, ValueError, IndexError) as error:
                raise CannotBound(f"this form of the operator {step.type}") from error
        return values[output.name]

    return function


def _steps(given: Any, output: Any) -> list[Any]:
    """Return the operations on the way from the input's values to the output, in order."""
    varies = {given.op: True}
    steps, waiting = [], [output.op]
    while waiting:
        step = waiting[-1]
        if step.type in ("Merge", "NextIteration"):
            raise CannotBound("a model with a loop or a branch")
        sources = [] if step.type == "Shape" else [tensor.op for tensor in step.inputs]
        if missing := [source for source in sources if source not in varies]:
            waiting += missing
        elif waiting.pop() not in varies:
            varies[step] = any(varies[source] for source in sources)
            steps += [step] * varies[step]
    if not steps:
        raise CannotBound("a model that ignores its input")
    return steps


def _on_images(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Give the rule its images channels first."""

    def operator(step: Any, images: Tensor, *rest: Tensor) -> Tensor:
        if step.get_attr("data_format") != b"NHWC":
            return rule(step, images, *rest)
        return rule(step, images.movedim(-1, 1), *rest).movedim(1, -1)

    return operator


def _sides(step: Any, name: str) -> list[int]:
    """Return an attribute's entries for the height and the width. Those for the other axes must be 1."""
    sizes = list(step.get_attr(name))
    first = 1 if step.get_attr("data_format") == b"NHWC" else 2
    if sizes[:first] + sizes[first + 2 :] != [1, 1]:
        raise ValueError(name)
    return sizes[first : first + 2]


def _margins(step: Any, images: Tensor, kernel: list[int], dilations: list[int]) -> Margins:
    same = same_margins(images, kernel, _sides(step, "strides"), dilations)
    return {b"SAME": same, b"VALID": [(0, 0), (0, 0)]}[step.get_attr("padding")]


def _convolution(step: Any, images: Tensor, kernel: Tensor) -> Tensor:
    weight = (kernel if step.type == "Conv2D" else kernel.flatten(2)[:, :, None]).permute(3, 2, 0, 1)
    dilations = _sides(step, "dilations")
    margins = _margins(step, images, list(kernel.shape[:2]), dilations)
    return convolved(
        images, weight, None, margins, _sides(step, "strides"), dilations, images.shape[1] // weight.shape[1]
    )


def _pool(step: Any, images: Tensor) -> Tensor:
    kernel = _sides(step, "ksize")
    window = images, kernel, _margins(step, images, kernel, [1, 1]), _sides(step, "strides")
    return max_pooled(*window, False) if step.type == "MaxPool" else averaged(*window, False, False)


def _batch_norm(step: Any, images: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    if step.get_attr("is_training"):
        raise CannotBound("batch norm that uses the statistics of the batch", "Save the model in inference mode.")
    return functional.batch_norm(images, mean, variance, scale, bias, eps=step.get_attr("epsilon"))


def _product(step: Any, left: Tensor, right: Tensor) -> Tensor:
    names = ("transpose_a", "transpose_b") if step.type == "MatMul" else ("adj_x", "adj_y")
    left, right = (each.mT if step.get_attr(name) else each for each, name in zip((left, right), names, strict=True))
    return left @ right


def _reduced(name: str) -> Callable[..., Tensor]:
    def operator(step: Any, x: Tensor, axes: Tensor) -> Tensor:
        return getattr(x, name)(axes.flatten().tolist(), step.get_attr("keep_dims")) if axes.numel() else x

    return operator


def _moved(step: Any, x: Tensor, *settings: Tensor) -> Tensor:
    """The operator itself moves the entries' positions. They count from 1, since it pads with 0."""
    positions = np.arange(1, x.numel() + 1).reshape(x.shape)
    inputs = zip(
        (each.name for each in step.op_def.input_arg), [positions, *(each.tolist() for each in settings)], strict=True
    )
    attributes = {each.name: step.get_attr(each.name) for each in step.op_def.attr if each.type != "type"}
    with placed_on("cpu"):
        moved = getattr(tf.raw_ops, step.type)(**dict(inputs), **attributes)
    return functional.pad(x.flatten(), (1, 0))[torch.from_numpy(np.array(moved))]


def _of_inputs(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the rule of an operator without attributes."""
    return lambda step, *inputs: function(*inputs)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _on_images(_convolution)),
    **dict.fromkeys(("MaxPool", "AvgPool"), _on_images(_pool)),
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), _product),
    "FusedBatchNormV3": _on_images(_batch_norm),
    "BiasAdd": _on_images(lambda step, x, bias: x + bias.view(-1, *[1] * (x.ndim - 2))),
    "Mean": _reduced("mean"),
    "Sum": _reduced("sum"),
    "Max": _reduced("amax"),
    "Min": _reduced("amin"),
    "Relu": _of_inputs(torch.relu),
    "Relu6": _of_inputs(functional.relu6),
    "LeakyRelu": lambda step, x: functional.leaky_relu(x, step.get_attr("alpha")),
    "Abs": _of_inputs(torch.abs),
    "Maximum": _of_inputs(torch.maximum),
    "Minimum": _of_inputs(torch.minimum),
    **dict.fromkeys(("Add", "AddV2"), _of_inputs(torch.add)),
    "Sub": _of_inputs(torch.sub),
    "Neg": _of_inputs(torch.neg),
    "Mul": _of_inputs(torch.mul),
    "RealDiv": _of_inputs(torch.div),
    "Softmax": lambda step, x: x.softmax(-1),
    "LogSoftmax": lambda step, x: x.log_softmax(-1),
    "Sigmoid": _of_inputs(torch.sigmoid),
    **dict.fromkeys(("Identity", "StopGradient"), lambda step, x: x),
    "Cast": lambda step, x: x.to(getattr(torch, step.outputs[0].dtype.name)),
    "Reshape": lambda step, x, shape: x.reshape(shape.tolist()),
    "Squeeze": lambda step, x: x.squeeze(step.get_attr("squeeze_dims") or list(range(x.ndim))),
    "ExpandDims": lambda step, x, axis: x.unsqueeze(int(axis)),
    "Transpose": lambda step, x, order: x.permute(order.tolist()),
    "ConcatV2": lambda step, *parts: torch.cat(parts[:-1], int(parts[-1])),
    **dict.fromkeys(("Pad", "MirrorPad", "Slice", "StridedSlice", "Tile", "ReverseV2"), _moved),
    # TensorFlow writes some dilated convolutions as a plain one between these two.
    **dict.fromkeys(("SpaceToBatchND", "BatchToSpaceND"), _moved),
}
