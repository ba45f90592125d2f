"""A stand-in for a CUDA device, which enforces its rules of placement and counts the host's waits.

Its tensors say that they are on torch's `meta` device, and hold their values on the CPU.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("meta")
CPU = torch.device("cpu")
aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# The host needs their values, or the size of their result.
WAITING = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2, aten.bincount)


class OnGpu(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=GPU, **layout)
        tensor.on_host = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("A tensor of the simulated GPU outlived it")

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("A tensor on the GPU cannot become a NumPy array")


class Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        from_gpu = any(isinstance(tensor, OnGpu) for tensor in tensors)
        to_gpu = kwargs["device"] == GPU if kwargs.get("device") else from_gpu
        if not (from_gpu or to_gpu):
            return func(*args, **kwargs)
        self._check(func, args, kwargs, tensors, moves=from_gpu != to_gpu)
        if kwargs.get("device"):
            kwargs["device"] = CPU
        plain_args, plain_kwargs = tree_map(lambda leaf: getattr(leaf, "on_host", leaf), (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        if func._schema.is_mutable and isinstance(result, torch.Tensor):
            target = kwargs.get("out", args[0])
            if torch.Tag.inplace_view in func.tags:
                with torch._C._DisableTorchDispatch():
                    func(target, *args[1:], **kwargs)
            return target
        return tree_map(lambda leaf: OnGpu(leaf) if to_gpu and isinstance(leaf, torch.Tensor) else leaf, result)

    def _check(self, func, args, kwargs, tensors, moves):
        name = func.overloadpacket
        on_host = [tensor for tensor in tensors if not isinstance(tensor, OnGpu) and tensor.ndim]
        if name is aten._to_copy:
            # Only an upload can leave the host free.
            self.waits += moves and (isinstance(args[0], OnGpu) or not kwargs.get("non_blocking"))
        elif name is aten.copy_:
            self.waits += bool(on_host)
        elif name in INDEXING:
            indices = [index for index in args[1] if index is not None]
            assert isinstance(args[0], OnGpu), f"{func}: indices on the GPU cannot index a tensor on the CPU"
            assert all(any(tensor is index for index in indices) for tensor in on_host), f"{func} mixes devices"
            self.waits += sum(index.dtype == torch.bool or not isinstance(index, OnGpu) for index in indices)
        else:
            assert not on_host or len(on_host) == len(tensors), f"{func} mixes devices"
            self.waits += name in WAITING or func is aten.repeat_interleave.Tensor


class _FromData(TorchFunctionMode):
    """On the `meta` device, torch would drop the values before any operator runs."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnGpu):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(GPU)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == GPU:
            return func(*args, **kwargs | {"device": None}).to(GPU)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[1], list):
            args = (args[0], torch.tensor(args[1]), *args[2:])
        if func is torch.Tensor.__setitem__ and isinstance(args[0], OnGpu) and not torch.is_tensor(args[2]):
            return func(*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        return func(*args, **kwargs)


@contextmanager
def simulated_gpu():
    with _FromData(), Device() as device:
        yield device
