"""Reads a torch function by watching its operators run, be it a module, TorchScript or an exported program.

Ids are kept by storage, as torch keeps values. So a change in place reaches every view, as it does in the model.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.reading.builder import CONSTANT, FOLLOWED, Builder, Entries, owners
from harness.attacks.proofs.reading.operators import RULES, SHAPE_ONLY, Call
from harness.attacks.proofs.refusal import CannotBound
from harness.attacks.proofs.values import Value
from harness.models.failures import cause_of

# The rows of the two batches on which a function is read. The first follows its first sample, and the second its last.
BATCH_SIZES = (2, 8)
PRECISIONS = (torch.float32, torch.float64)
# These take values out of torch, where no operator shows what is done with them.
EXITS = (
    *("numpy", "tolist", "data_ptr", "storage", "untyped_storage", "apply_", "map_", "map2_"),
    *("__array__", "__dlpack__", "__repr__", "__format__", "__reduce_ex__", "__deepcopy__"),
)
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
BRANCHING = ("_local_scalar_dense", "is_nonzero", "equal")
NO_EXITS = "Compute the scores with tensor operations alone."
_is_watching: ContextVar[bool] = ContextVar("is_watching", default=True)


@dataclass(frozen=True)
class Reading:
    # From a flat sample to the model's outputs, without its last activation.
    network: Network
    # `softmax`, `log_softmax` or `sigmoid`, if the model ends in one.
    activation: str | None


def read_torch(
    function: Callable[[Tensor], Tensor],
    shape: Sequence[int],
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Reading:
    """Return the network of a function from a batch of samples of this shape to a row of scores each.

    It raises `CannotBound`. The caller must still check the network against the function before it proves anything.
    """
    generator = torch.Generator().manual_seed(0)
    batches = (torch.rand(rows, *shape, generator=generator, dtype=dtype).to(device) for rows in BATCH_SIZES)
    first, second = (_read(function, batch, row) for batch, row in zip(batches, (0, -1), strict=True))
    # Whatever was computed unseen has become a constant, and differs.
    if not _same(first, second):
        raise CannotBound("a model whose steps change between calls, or that computes outside torch", NO_EXITS)
    return first


@contextmanager
def unwatched() -> Iterator[None]:
    """Hide a check of ours that can raise an error, but changes no value."""
    token = _is_watching.set(False)
    try:
        yield
    finally:
        _is_watching.reset(token)


def _read(function: Callable[[Tensor], Tensor], batch: Tensor, row: int) -> Reading:
    builder, rows = Builder(math.prod(batch.shape[1:])), len(batch)
    ids = -torch.arange(1, rows + 1)[:, None].repeat(1, builder.network.sizes[0])
    ids[row] = builder.ids(Value(builder.network, 0))
    watcher = _Watcher(builder)
    watcher.write(batch, ids)
    hook = nn.modules.module.register_module_forward_pre_hook(watcher.check_script)
    try:
        with hook, torch.no_grad(), _Exits(watcher), watcher:
            result = function(batch)
    except CannotBound as refusal:
        watcher.refuse(refusal)
    except Exception as error:
        # Such as `torch.cond`, which cannot be watched.
        watcher.refuse(CannotBound(f"a model that fails while it is read, with {cause_of(error.__cause__ or error)}"))
    if watcher.refusal:
        raise watcher.refusal
    outputs = watcher.entries_of(result).moved(lambda tensor: tensor.reshape(rows, -1))
    if outputs.is_constant:
        raise CannotBound("a model that computes outside torch, or ignores its input", NO_EXITS)
    _require_precision(result)
    owners(torch.cat([outputs.ids, ids[:, :1].clamp_max(FOLLOWED)], 1))
    return Reading(*builder.finished(outputs[row]))


def _same(first: Reading, second: Reading) -> bool:
    def parts(reading: Reading) -> list[Any]:
        layers = [(type(layer), vars(layer)) for layer in reading.network.layers]
        return tree_leaves([reading.activation, reading.network.precision, layers])

    def equal(one: Any, other: Any) -> bool:
        return type(one) is type(other) and (torch.equal(one, other) if isinstance(one, Tensor) else one == other)

    return len(parts(first)) == len(parts(second)) and all(map(equal, parts(first), parts(second)))


def _require_precision(tensor: Tensor) -> None:
    if tensor.dtype not in PRECISIONS:
        name = str(tensor.dtype).removeprefix("torch.")
        raise CannotBound(f"values in {name}", "It takes models that compute in float32 or float64.")


def _name_of(operator: Any) -> str:
    return operator.overloadpacket.__name__.removesuffix("_")


def _refusal_of(operator: Any) -> CannotBound | None:
    name = _name_of(operator)
    if name in BRANCHING:
        return CannotBound("a model whose code reads or branches on the value of a tensor", NO_EXITS)
    if operator.namespace != "aten" or any(argument.is_out for argument in operator._schema.arguments):
        return CannotBound(f"the operator {operator}")
    return None if name in RULES else CannotBound(f"the operator {name.removeprefix('native_')}")


class _Watcher(TorchDispatchMode):
    """It keeps its first refusal and lets the function run on, since a model's code could catch an error."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.refusal: CannotBound | None = None
        self._builder = builder
        # By a storage's address: the ids of its entries, and the storage itself, so that the address stays in use.
        self._storages: dict[int, tuple[Tensor, Any]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports its compiler, which takes seconds.
        return False

    def refuse(self, refusal: CannotBound) -> None:
        self.refusal = self.refusal or refusal

    def check_script(self, module: nn.Module, inputs: Any) -> None:
        """In TorchScript, `tolist` runs no operator."""
        if isinstance(module, torch.jit.ScriptModule) and "prim::tolist" in str(getattr(module, "inlined_graph", "")):
            self.refuse(CannotBound("a model that takes values out of torch with tolist", NO_EXITS))

    def follows(self, value: Any) -> bool:
        return isinstance(value, Tensor) and self._address(value) in self._storages

    def entries_of(self, value: Any) -> Entries:
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float64)
        values = value.detach().cpu()
        # A subclass can give an operator any meaning.
        if type(values) is not Tensor or values.layout != torch.strided or values.is_quantized:
            raise CannotBound("a tensor that is sparse, quantised or of a subclass")
        return Entries(self._ids(value) if self.follows(value) else torch.tensor(CONSTANT).expand(value.shape), values)

    def write(self, tensor: Tensor, ids: Tensor) -> None:
        if not self.follows(tensor):
            storage = tensor.untyped_storage()
            empty = torch.zeros(storage.nbytes() // tensor.element_size(), dtype=torch.long)
            self._storages[storage._cdata] = empty, storage
        self._ids(tensor).copy_(ids.reshape(tensor.shape).clone())
        if tensor.dtype == torch.float32:
            self._builder.network.precision = torch.float32

    def _ids(self, tensor: Tensor) -> Tensor:
        ids, _ = self._storages[tensor.untyped_storage()._cdata]
        return ids.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _address(self, tensor: Tensor) -> int | None:
        return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.refusal or not _is_watching.get():
            return func(*args, **kwargs)
        if func.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
            # Under torch.inference_mode, operators arrive before they are decomposed.
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        with unwatched():
            return self._run(func, args, kwargs)

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        followed = [leaf for leaf in tree_leaves((args, kwargs)) if self.follows(leaf)]
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            self.refuse(CannotBound(f"a model that draws random numbers, with {name}", "Switch that off."))
        is_read = bool(followed) and name not in SHAPE_ONLY
        # Before it runs, since even its error could steer the model's code.
        if is_read and (refusal := _refusal_of(func)):
            self.refuse(refusal)
        if self.refusal or not is_read:
            return func(*args, **kwargs)
        schema = func._schema
        arguments = {each.name: each.default_value for each in schema.arguments} | kwargs
        arguments |= zip((each.name for each in schema.arguments), args, strict=False)
        if schema.is_mutable:
            arguments = tree_map_only(Tensor, self._copy, arguments)
        result = func(*args, **kwargs)
        try:
            self._follow(Call(func, arguments, result, self.entries_of), followed)
        except CannotBound as error:
            self.refuse(error)
        except Exception:
            self.refuse(CannotBound(f"this form of the operator {name}"))
        return result

    def _copy(self, tensor: Tensor) -> Tensor:
        copy = tensor.clone()
        if self.follows(tensor):
            self.write(copy, self._ids(tensor))
        return copy

    def _follow(self, call: Call, followed: list[Tensor]) -> None:
        func = call.operator
        results = tree_leaves(call.result)
        for tensor in (*followed, results[0]):
            _require_precision(tensor)
        is_view = torch.Tag.inplace_view in func.tags or (not func._schema.is_mutable and self.follows(results[0]))
        if is_view:
            if results[0].dtype != followed[0].dtype:
                raise CannotBound("a view of a tensor's bits as another type")
            return
        found = tree_leaves(RULES[_name_of(func)](self._builder, call))
        for result, ids in zip(results, found, strict=False):
            self.write(result, ids)
        for result in results[len(found) :]:
            if not result.is_floating_point():
                # The positions of maxima depend on the input too. Their type then refuses any use of them.
                self.write(result, torch.full(result.shape, FOLLOWED))


class _Exits(TorchFunctionMode):
    def __init__(self, watcher: _Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in EXITS and _is_watching.get() and any(map(self._watcher.follows, args)):
            self._watcher.refuse(CannotBound(f"a model that takes values out of torch with {name}", NO_EXITS))
        return func(*args, **(kwargs or {}))
