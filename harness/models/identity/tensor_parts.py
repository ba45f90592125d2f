"""What `object_hash` reads of arrays, tensors and torch modules."""

import hashlib
import io
import re
import zipfile
from typing import Any

import numpy as np
import torch


def tensor_parts(tensor: torch.Tensor) -> Any:
    values = (tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()).cpu()
    return [values.dtype, tuple(values.shape), values.contiguous().flatten().view(torch.uint8).numpy()]


def array_parts(array: np.ndarray[Any, Any]) -> Any:
    if array.dtype.names:
        # The padding between fields is not initialised.
        return [array[name] for name in array.dtype.names]
    if array.dtype.hasobject:
        return array.tolist()
    return [array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()]


def module_parts(module: torch.nn.Module) -> Any:
    """Return a module's parts, without its mode, which every call switches, and the running numbers of its hooks."""
    if isinstance(module, torch.fx.GraphModule):
        children = [child for name, child in module.named_children() if name != "_guards_fn"]
        constants = [value for value in vars(module).values() if isinstance(value, torch.Tensor)]
        return [module.code, children, constants, module._parameters, module._buffers]
    # A compiled module holds the compiler's state too.
    if hasattr(module, "_orig_mod"):
        return module._orig_mod
    attributes = []
    for name, value in sorted(vars(module).items()):
        if name != "training":
            attributes.append((name, list(value.values()) if "hooks" in name and isinstance(value, dict) else value))
    return [type(module), attributes]


def script_parts(module: torch.jit.ScriptModule) -> Any:
    """Return a scripted module's graph, and its attributes and constants as they are saved."""
    file = io.BytesIO()
    torch.jit.save(module, file)
    with zipfile.ZipFile(file) as archive:
        data = [archive.read(name) for name in archive.namelist() if re.match(r"[^/]+/(data|constants)", name)]
    graph = re.sub(r" #.*", "", str(module.inlined_graph)).encode()
    # Classes are numbered anew each time that they are compiled.
    return [re.sub(rb"\.___torch_mangle_\d+", b"", content) for content in (graph, *data)]
