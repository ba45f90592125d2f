"""torch modules: from TorchScript, from a pickle, or built by a factory and given a checkpoint."""

import argparse
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from harness.errors import HarnessError
from harness.frameworks.torch import use_exact_kernels
from harness.loading.network import Network, chosen_output, untrusted

ACTIVATIONS = ("_softmax", "_log_softmax", "softmax", "log_softmax", "sigmoid", "_safe_softmax")
WRAPPERS = re.compile(r"(^|(?<=\.))(module|_orig_mod)\.")
# Where checkpoints keep the weights, in order of preference.
NESTS = ("state_dict", "model_state_dict", "model", "net", "network", "weights")
KEYS_SHOWN = 3


def from_module(module: nn.Module, output: int | str | None, **declared: Any) -> Network:
    """Runs where the module's weights are, and leaves the module as it found it."""
    weight = next((each for each in module.state_dict().values() if torch.is_floating_point(each)), torch.zeros(0))
    if weight.is_cuda:
        use_exact_kernels()

    def function(inputs: Tensor) -> Tensor:
        # TorchScript's optimiser changes the rounding after the first few calls.
        with _inference_mode(module), torch.jit.optimized_execution(False):
            return chosen_output(module(inputs.to(weight.dtype)), output)

    def before_activation(inputs: Tensor) -> Tensor:
        with _LastActivation() as seen:
            outputs = function(inputs)
        return outputs if seen.input is None else seen.input.reshape(-1, outputs[0].numel())[: len(inputs)]

    return Network(
        framework="torch",
        function=function,
        before_activation=lambda: before_activation,
        device=weight.device,
        state=lambda: [each.detach().cpu().float().numpy() for each in module.state_dict().values()],
        **declared,
    )


def frozen(module: nn.Module, device: str) -> nn.Module:
    """For a module that is ours to change. Half precision would lose small gradients."""
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module.to(device, torch.float32).eval()


def load_torchscript(path: Path, device: str) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):
        return frozen(torch.jit.load(path, map_location="cpu"), device)


def load_pickled(path: Path, device: str, trusted: bool) -> nn.Module:
    if not trusted:
        raise untrusted(f"{path.name} is a whole pickled model")
    saved = torch.load(path, map_location="cpu", weights_only=False)
    found = [
        each for each in (saved.values() if isinstance(saved, Mapping) else [saved]) if isinstance(each, nn.Module)
    ]
    if len(found) != 1:
        raise HarnessError(f"{path.name} holds {len(found)} models. Save one, or its state dict.")
    return frozen(found[0], device)


def load_weights(module: nn.Module, path: Path, trusted: bool) -> None:
    """Every key must match, once DataParallel's and torch.compile's prefixes are gone."""
    saved = {WRAPPERS.sub("", key): value for key, value in _state_dict(_checkpoint(path, trusted), path).items()}
    expected = module.state_dict()
    names = {WRAPPERS.sub("", key): key for key in expected}
    # Lightning and other wrappers put their own attribute before every key.
    while saved.keys().isdisjoint(names) and len({key.partition(".")[0] for key in saved if "." in key}) == 1:
        saved = {key.split(".", 1)[-1]: value for key, value in saved.items()}
    # Checkpoints from before torch 0.4.1 lack this counter, which inference does not use.
    missing = [key for key in names if key not in saved and not key.endswith("num_batches_tracked")]
    problems = {
        "missing": missing,
        "unexpected": [key for key in saved if key not in names],
        "of another shape": [
            key
            for key in saved
            if key in names and not nn.parameter.is_lazy(own := expected[names[key]]) and saved[key].shape != own.shape
        ],
    }
    if any(problems.values()):
        found = (
            f"{len(keys)} {problem} ({', '.join(keys[:KEYS_SHOWN])}{', ...' * (len(keys) > KEYS_SHOWN)})"
            for problem, keys in problems.items()
            if keys
        )
        raise HarnessError(
            f"The weights in {path.name} do not fit {type(module).__name__}. Keys: {'; '.join(found)}. "
            "Name the class that saved them, with its arguments as model.options.KEY=VALUE."
        )
    module.load_state_dict({names[key]: value for key, value in saved.items()}, strict=False)


def _checkpoint(path: Path, trusted: bool) -> Any:
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            return load_file(path)
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=not trusted)
    except pickle.UnpicklingError as error:
        if trusted or "GLOBAL" not in str(error):
            raise ValueError("it is no checkpoint") from error
        raise untrusted(f"{path.name} holds pickled objects besides tensors") from error


def _state_dict(saved: Any, path: Path) -> Mapping[str, Tensor]:
    if isinstance(saved, nn.Module):
        return saved.state_dict()
    if isinstance(saved, list) and len(saved) == 1:
        return _state_dict(saved[0], path)
    if isinstance(saved, Mapping):
        if saved and all(isinstance(each, Tensor) for each in saved.values()):
            return saved
        if nest := next((key for key in NESTS if isinstance(saved.get(key), Mapping | nn.Module | list)), None):
            return _state_dict(saved[nest], path)
    raise HarnessError(
        f"{path.name} holds no state dict, at its top or under {', '.join(NESTS)}. Save model.state_dict()."
    )


@contextmanager
def _inference_mode(module: nn.Module) -> Iterator[None]:
    training = [each for each in module.modules() if getattr(each, "training", False)]
    for each in training:
        each.training = False
    try:
        yield
    finally:
        for each in training:
            each.training = True


class _LastActivation(TorchDispatchMode):
    """Sees every operator, in Python modules, TorchScript and exported graphs alike."""

    input: Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in ACTIVATIONS:
            self.input = args[0]
        return func(*args, **(kwargs or {}))
