"""torch modules: from TorchScript, from a pickle, built by a factory, or handed over in Python."""

import copy
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.core.errors import HarnessError
from harness.models.devices import use_exact_kernels
from harness.models.loaders import torch_logits
from harness.models.loaders.checkpoints import chosen_name
from harness.models.loaders.inference_mode import SWITCHED_NOTE, evaluating, without_training_constants
from harness.models.loaders.pretrained import has_multi_label_config
from harness.models.network import Network, chosen_output, untrusted


def from_module(given: nn.Module, output: int | str | None, notes: tuple[str, ...] = (), **declared: Any) -> Network:
    """Return a network that runs where the weights are, in their precision, and leaves the module as it was.

    Args:
        given: The user's module.
        output: The name or position of the scores, if it returns several things.
        notes: What loading it has found.
        declared: Fields of `Network` that its file declares.
    """
    module = without_training_constants(given)
    if module is not given:
        notes += (SWITCHED_NOTE,)
    if any(tensor.is_inference() for tensor in _tensors(module)):
        # Weights that were made under torch.inference_mode take part in no gradient, but their copies do.
        module = copy.deepcopy(module)
    floats = [tensor for tensor in _tensors(module) if tensor.is_floating_point()]
    device = floats[0].device if floats else torch.device("cpu")
    if device.type == "cuda":
        use_exact_kernels()
    # A model in another precision may cast its input itself, so float32 is tried first.
    declared.setdefault("input_types", tuple(dict.fromkeys([torch.float32, *(tensor.dtype for tensor in floats)])))

    def function(inputs: Tensor) -> Tensor:
        # TorchScript's optimiser changes the rounding after the first few calls.
        with evaluating(module), torch.jit.optimized_execution(False):
            outputs = torch.as_tensor(chosen_output(module(inputs), output))
        return outputs.dequantize() if outputs.is_quantized else outputs

    return Network(
        framework="torch",
        function=function,
        graph=lambda batch: function,
        with_logits=lambda: torch_logits.with_logits(function),
        with_log_probabilities=lambda: torch_logits.with_log_probabilities(function),
        device=device,
        notes=notes,
        multi_label=has_multi_label_config(given),
        model=given,
        weights=lambda: [tensor.detach().cpu().float().numpy() for tensor in _tensors(given)],
        **declared,
    )


def frozen(module: nn.Module, device: str) -> nn.Module:
    """Freeze a module that is ours to change."""
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    if isinstance(module, torch.jit.ScriptModule):
        _name_device_in_graphs(module, device)
    else:
        # `to` moves parameters and buffers alone, and a mean or deviation is often neither.
        for layer in module.modules():
            attributes = vars(layer)
            attributes |= {name: value.to(device) for name, value in attributes.items() if isinstance(value, Tensor)}
    return module.to(device)


def _name_device_in_graphs(module: nn.Module, device: str) -> None:
    """Tracing fixes the device of each new tensor as a constant."""
    for part in module.modules():
        compiled: Any = part._c
        for method in compiled._method_names():
            for node in compiled._get_method(method).graph.findAllNodes("prim::Constant"):
                if node.output().type().kind() == "DeviceObjType":
                    node.s_("value", device)


def load_torchscript(path: Path, device: str) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):
        return frozen(torch.jit.load(path, map_location=device), device)


def load_pickled(path: Path, device: str, trusted: bool, state_name: str | None) -> nn.Module:
    if not trusted:
        raise untrusted(f"{path.name} is a whole pickled model")
    saved = torch.load(path, map_location="cpu", weights_only=False)
    entries = saved if isinstance(saved, Mapping) else {".": saved}
    models = {str(key): value for key, value in entries.items() if isinstance(value, nn.Module)}
    if not models:
        raise HarnessError(f"{path.name} holds no model. Save one, or its state dict.")
    return frozen(models[chosen_name(list(models), state_name, path)], device)


def _tensors(module: nn.Module) -> list[Tensor]:
    """A quantised module's state also holds types and packed weights."""
    state = module.state_dict().values()
    return [value for value in state if isinstance(value, Tensor) and not value.is_quantized]
