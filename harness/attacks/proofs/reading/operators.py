"""The one list of the operators that are understood. Each rule returns the ids of an operator's result.

They are ATen's, into which torch has decomposed all others by the time that they run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.attacks.proofs.reading import windows
from harness.attacks.proofs.reading.builder import CONSTANT, Builder, Entries, in_any_order
from harness.attacks.proofs.refusal import CannotBound
from harness.attacks.proofs.values import Value

# From here on, a clamp's bound is none. ONNX writes the largest float32 for that.
UNBOUNDED = 1e38
# The arguments whose entries an operator moves. Its other tensors are positions or masks.
MOVED = ("self", "other", "src", "tensors", "value")


@dataclass(frozen=True)
class Call:
    operator: Any
    # By their names in the operator's schema, with their defaults. Tensors are as they were before the call.
    arguments: dict[str, Any]
    result: Any
    # Takes a tensor or a number.
    entries_of: Callable[[Any], Entries]

    def __getitem__(self, name: str) -> Entries:
        return self.entries_of(self.arguments[name])

    def get(self, name: str, default: Any = None) -> Any:
        value = self.arguments.get(name)
        return default if value is None else value

    def again(self, /, **changes: Any) -> Any:
        """Run the operator with some arguments changed."""
        arguments, schema = self.arguments | changes, self.operator._schema.arguments
        named = {each.name: arguments[each.name] for each in schema if each.kwarg_only}
        return self.operator(*(arguments[each.name] for each in schema if not each.kwarg_only), **named)


Rule = Callable[[Builder, Call], Any]


def _moved(builder: Builder, call: Call) -> Any:
    """The operator itself moves the ids. As floats they suit all its kernels."""

    def ids_of(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(ids_of, value))
        return call.entries_of(value).ids.double() if isinstance(value, Tensor) else CONSTANT

    on_cpu = {name: _on_cpu(value) for name, value in call.arguments.items() if name not in MOVED}
    return call.again(**on_cpu, **{name: ids_of(call.arguments[name]) for name in MOVED if name in call.arguments})


def _on_cpu(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_on_cpu, value))
    return value.cpu() if isinstance(value, Tensor) else value


def _copied(builder: Builder, call: Call) -> Tensor:
    """A cast to float32 rounds once, which the allowance of the layer before it covers."""
    return call["self"].ids


def _added(builder: Builder, call: Call, sign: int, terms: tuple[str, str] = ("self", "other")) -> Tensor:
    add, factor = in_any_order(Value.__add__), sign * float(call.get("alpha", 1))
    return builder.each(lambda first, second: add(first, second * factor), *(call[name] for name in terms))


def _either_way(builder: Builder, call: Call, rule: Callable[[Value, Any], Value]) -> Tensor:
    return builder.each(in_any_order(rule), call["self"], call["other"])


def _product(value: Value, factors: Value | Tensor) -> Value:
    if isinstance(factors, Value):
        raise CannotBound("the product of two values that depend on the input")
    return value * factors


def _divided(builder: Builder, call: Call) -> Tensor:
    if call.get("rounding_mode"):
        raise CannotBound("a division that rounds")
    inverse = 1 / builder.constant(call["other"], "a division by a value that depends on the input")
    return builder.each(_product, call["self"], call.entries_of(inverse))


def _alone(builder: Builder, call: Call, rule: Callable[[Value], Value]) -> Tensor:
    return builder.each(rule, call["self"])


def _leaky(builder: Builder, call: Call, name: str) -> Tensor:
    builder.constant(call[name])
    return builder.each(lambda value, slope: value * slope + value.relu() * (1 - slope), call["self"], call[name])


def _clamped(builder: Builder, call: Call) -> Tensor:
    clamped = call["self"]
    for name, sign, rule, on_values in (
        ("min", -1, Value.maximum, torch.maximum),
        ("max", 1, Value.minimum, torch.minimum),
    ):
        bound = call.entries_of(call.get(name, call.get(f"{name}_val", sign * math.inf)))
        if not (bound.is_constant and (sign * bound.values >= UNBOUNDED).all()):
            ids = builder.each(in_any_order(rule), clamped, bound)
            clamped = Entries(ids, on_values(clamped.values, bound.values))
    return clamped.ids


def _hard_sigmoid(value: Value) -> Value:
    return (value + 3).relu().minimum(torch.tensor(6.0)) * (1 / 6)


def _batch_norm(builder: Builder, call: Call) -> Tensor:
    if call.get("training"):
        raise CannotBound("batch or instance norm with the statistics of the batch", "Give it running statistics.")
    shape = (-1, *[1] * (call["input"].ids.ndim - 2))
    mean, variance, weight, bias = (
        builder.constant(call.entries_of(call.get(name, default))).reshape(shape)
        for name, default in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0))
    )
    factors = weight / (variance + call.get("eps", call.get("epsilon"))).sqrt()
    # In one layer, the mean and the bias could cancel, and take the allowance for their rounding with them.
    constants = map(call.entries_of, (mean, factors, bias))
    return builder.each(lambda value, mean, *scale: (value - mean).scaled(*scale), call["input"], *constants)


def _convolution(builder: Builder, call: Call) -> Tensor:
    weight, images = builder.weights(call["weight"]), call["input"]
    if call.get("transposed") or weight.ndim > 4:
        raise CannotBound("a transposed convolution" if call.get("transposed") else "a convolution in three dimensions")
    _require_full_precision(call.result, "conv")
    bias = builder.constant(call.entries_of(call.get("bias", 0)))
    shape = tuple(images.ids.shape[1:])
    options = {name: tuple(call.get(name)) for name in ("stride", "padding", "dilation")}
    if weight.ndim == 3:
        weight, shape = weight[:, :, None], (shape[0], 1, shape[1])
        options = {name: (int(name != "padding"), *sizes) for name, sizes in options.items()}

    def rule(image: Value) -> Value:
        number, _ = builder.network.convolution(image.number, shape, weight, bias, groups=call.get("groups"), **options)
        return Value(builder.network, number)

    flat, size = images.moved(lambda tensor: tensor.flatten(1)), math.prod(call.result.shape[1:])
    return torch.cat([builder.by_group(rule, flat[row : row + 1], size) for row in range(len(flat.ids))])


def _matrix_product(builder: Builder, call: Call, left: str, right: str) -> Tensor:
    _require_full_precision(call.result, "matmul")
    first, second = call[left], call[right]
    second = second[:, None] if second.ids.ndim == 1 else second
    if first.ids.ndim == 3:
        return torch.stack([_matrices(builder, first[index], second[index]) for index in range(len(first.ids))])
    bias = builder.constant(call["self"], "a product that adds to a value") if left != "self" else torch.zeros(())
    return _matrices(builder, first, second, torch.atleast_2d(bias * call.get("beta", 1)), call.get("alpha", 1))


def _matrices(builder: Builder, left: Entries, right: Entries, bias: Tensor | None = None, alpha: float = 1) -> Tensor:
    if not right.is_constant:
        if not left.is_constant:
            raise CannotBound("the product of two values that depend on the input")
        return _matrices(builder, right.moved(torch.t), left.moved(torch.t), None if bias is None else bias.T, alpha).T
    if bias is not None and (bias != bias[:1]).any():
        raise CannotBound("a product that adds another bias to each row")
    weight = builder.weights(right).T * alpha
    return builder.by_group(lambda rows: rows.dense_by_row(weight, 0 if bias is None else bias[0]), left, len(weight))


def _require_full_precision(result: Tensor, kernel: str) -> None:
    backends: Any = torch.backends
    library = backends.mkldnn if not result.is_cuda else backends.cudnn if kernel == "conv" else backends.cuda
    precision = getattr(library, kernel).fp32_precision
    if result.dtype == torch.float32 and precision not in ("ieee", "none"):
        fix = 'Call torch.set_float32_matmul_precision("highest"), and leave every fp32_precision at "ieee".'
        raise CannotBound(f"a model that may compute in {precision}", fix)


def _groups(call: Call) -> Entries:
    """Return the entries with those that a reduction joins on the last axis."""
    entries, axes = call["self"], call.get("dim", [])
    axes = [axes] if isinstance(axes, int) else list(axes) or list(range(entries.ids.ndim))
    return entries.moved(lambda tensor: tensor.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes)))


def _summed(builder: Builder, call: Call, *, is_mean: bool) -> Tensor:
    groups = _groups(call)
    size = groups.ids.shape[-1]
    return windows.weighted_sums(builder, groups, torch.ones(size, dtype=torch.float64) / (size if is_mean else 1))


def _resampled(builder: Builder, call: Call, *, is_maximum: bool = False) -> Tensor:
    def apply(images: Tensor) -> Tensor:
        return call.again(self=images)[0] if is_maximum else call.again(self=images)

    groups, weights = windows.windows_of(apply, call["self"], like=call.get("self"))
    return windows.extremes(builder, groups) if is_maximum else windows.weighted_sums(builder, groups, weights)


def _softmax(builder: Builder, call: Call, name: str) -> Tensor:
    axis = call.get("dim")
    groups = call["self"].moved(lambda tensor: tensor.movedim(axis, -1))
    size = groups.ids.shape[-1]

    def rule(scores: Value) -> Value:
        if len(scores) != size:
            raise CannotBound(f"a {name} over several groups of values", "It takes one as the last step.")
        return builder.activated(name, scores)

    return builder.by_group(rule, groups, size).movedim(-1, axis)


def _rules(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


# An operator that works in place has the rule of the one without its last underscore.
RULES: dict[str, Rule] = {
    **_rules("view _unsafe_view _reshape_alias as_strided alias detach expand squeeze unsqueeze", _moved),
    **_rules("permute transpose t slice select split split_with_sizes unbind unfold", _moved),
    **_rules("cat stack repeat flip roll index index_select gather copy fill zero masked_fill where", _moved),
    **_rules("constant_pad_nd reflection_pad2d replication_pad2d pixel_shuffle pixel_unshuffle im2col", _moved),
    **_rules("clone _to_copy", _copied),
    "add": partial(_added, sign=1),
    "sub": partial(_added, sign=-1),
    "rsub": partial(_added, sign=-1, terms=("other", "self")),
    "neg": partial(_alone, rule=Value.__neg__),
    "mul": partial(_either_way, rule=_product),
    "div": _divided,
    "relu": partial(_alone, rule=Value.relu),
    "abs": partial(_alone, rule=Value.abs),
    "leaky_relu": partial(_leaky, name="negative_slope"),
    "_prelu_kernel": partial(_leaky, name="weight"),
    **_rules("clamp clamp_min clamp_max hardtanh", _clamped),
    "hardsigmoid": partial(_alone, rule=_hard_sigmoid),
    "maximum": partial(_either_way, rule=Value.maximum),
    "minimum": partial(_either_way, rule=Value.minimum),
    **_rules("native_batch_norm cudnn_batch_norm _batch_norm_no_update", _batch_norm),
    **_rules("_native_batch_norm_legit _native_batch_norm_legit_no_training", _batch_norm),
    **_rules("convolution _convolution", _convolution),
    **_rules("mm bmm", partial(_matrix_product, left="self", right="mat2")),
    "mv": partial(_matrix_product, left="self", right="vec"),
    "addmm": partial(_matrix_product, left="mat1", right="mat2"),
    "sum": partial(_summed, is_mean=False),
    "mean": partial(_summed, is_mean=True),
    **_rules("amax max", lambda builder, call: windows.extremes(builder, _groups(call))),
    **_rules("amin min", lambda builder, call: windows.extremes(builder, _groups(call), "minimum")),
    **_rules("avg_pool2d _adaptive_avg_pool2d upsample_nearest2d _upsample_nearest_exact2d", _resampled),
    **_rules("upsample_bilinear2d _upsample_bilinear2d_aa upsample_bicubic2d _upsample_bicubic2d_aa", _resampled),
    **_rules("max_pool2d_with_indices adaptive_max_pool2d", partial(_resampled, is_maximum=True)),
    "_softmax": partial(_softmax, name="softmax"),
    "_log_softmax": partial(_softmax, name="log_softmax"),
    "sigmoid": lambda builder, call: builder.each(partial(builder.activated, "sigmoid"), call["self"]),
}
# These read a tensor's shape and type alone.
SHAPE_ONLY = (
    *("new_zeros", "new_ones", "new_full", "new_empty", "zeros_like", "ones_like", "full_like", "empty_like"),
    *("_assert_tensor_metadata", "is_same_size"),
)
