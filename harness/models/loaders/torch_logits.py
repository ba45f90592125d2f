"""The logits behind the probabilities of a torch module, found by watching its operators run."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from harness.models.network import PairFunction
from harness.models.odds import clamped_log

ACTIVATIONS = ("_softmax", "_log_softmax", "softmax", "log_softmax", "sigmoid", "_safe_softmax", "tanh")
# These may follow the activation, since they mix nothing into its result.
PASSING = (
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "expand", "permute", "slice", "select"),
    *("alias", "clone", "detach", "_to_copy", "log", "exp"),
)
# So may these, where their other arguments are single numbers, as in `100 * p` or `p.clamp(1e-7, 1 - 1e-7)`.
RESCALING = ("mul", "div", "add", "sub", "clamp", "clamp_min", "clamp_max", "clip")


def with_logits(function: Callable[[Tensor], Tensor]) -> PairFunction:
    """The logits are NaN, and so agree with nothing, unless one activation made the outputs."""

    def pair(inputs: Tensor) -> tuple[Tensor, Tensor]:
        with _Activations() as watcher:
            outputs = function(inputs)
        logits = watcher.logits.get(outputs)
        if logits is None or logits.numel() < outputs.numel():
            return outputs, torch.full_like(outputs, torch.nan)
        # Rows that padded the batch come last.
        return outputs, logits.flatten()[: outputs.numel()].view(outputs.shape)

    return pair


def with_log_probabilities(function: Callable[[Tensor], Tensor]) -> PairFunction:
    """Add the log-probabilities of a model that mixes softmaxes, as a soft vote does. That takes a second pass."""

    def pair(inputs: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            outputs = function(inputs.clone())
        with _SoftmaxInFloat64():
            precise = function(inputs)
        if precise.dtype != torch.float64:
            return outputs, torch.full_like(outputs, torch.nan)
        return outputs, clamped_log(precise).float()

    return pair


class _Activations(TorchDispatchMode):
    """A watcher that sees every operator, in Python modules, TorchScript and exported graphs alike."""

    def __init__(self) -> None:
        super().__init__()
        # For each result of an activation, what went into it. Weak keys let attention maps be freed.
        self.logits = WeakIdKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in ACTIVATIONS:
            self.logits[result] = args[0]
        elif (name in PASSING or _only_rescales(name, args)) and args[0] in self.logits:
            self.logits[result] = self.logits[args[0]]
        elif func._schema.is_mutable and isinstance(result, Tensor):
            # Such as `total += softmax(...)`, after which the tensor is no longer one activation's result.
            self.logits.pop(result, None)
        return result


def _only_rescales(name: str, args: Any) -> bool:
    if name not in RESCALING or not isinstance(args[0], Tensor):
        return False
    return not any(isinstance(argument, Tensor) and argument.ndim for argument in args[1:])


class _SoftmaxInFloat64(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and getattr(func, "__name__", "").partition(".")[0] in ("softmax", "_softmax"):
            args = (args[0].double(), *args[1:])
        return func(*args, **(kwargs or {}))
