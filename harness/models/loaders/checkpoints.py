"""Finding a torch module's weights in a checkpoint, among whatever else that holds."""

import argparse
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.core.errors import HarnessError, suggest
from harness.models.network import untrusted

# What DataParallel and torch.compile put into keys.
WRAPPERS = re.compile(r"(^|(?<=\.))(module|_orig_mod)\.")
# Where checkpoints keep the weights, in order of preference.
USUAL_PLACES = ("", "state_dict", "model_state_dict", "model", "net", "network", "weights")
KEYS_SHOWN = 3
# The keys under which a wrapper keeps the statistics of its inputs, as in `normalize.mean` or `pixel_std`.
NORMALISER = re.compile(r"(^|[._])(?<!running_)(mean|std)$")


@dataclass(frozen=True)
class _State:
    """The entries of one dictionary of a checkpoint that share a prefix, as under Lightning's `model.`."""

    place: str
    prefix: str
    entries: dict[str, Any]
    # The keys of that dictionary's other tensors.
    siblings: list[str]

    @property
    def name(self) -> str:
        return f"{self.place}.{self.prefix}".strip(".") or "."


def load_weights(
    module: nn.Module, path: Path, trusted: bool, state_name: str | None = None, *, normalised: bool = False
) -> tuple[str, ...]:
    """Load the state that fits the module key for key. Returns notes on the choice.

    Args:
        module: Gets the weights.
        path: The checkpoint.
        trusted: Whether the file may run code as it is unpickled.
        state_name: The value of `model.state`, which chooses among several states that fit.
        normalised: Whether the user has given `model.mean` or `model.std`.
    """
    current = module.state_dict()
    keys = {WRAPPERS.sub("", key): key for key in current}
    expected = {plain: current[key] for plain, key in keys.items()}
    states = list(_states(_checkpoint(path, trusted), expected))
    if not states:
        raise HarnessError(f"{path.name} holds no state dict. Save model.state_dict().")
    fitting = [state for state in states if not _misfits(state, expected)]
    if not fitting:
        closest = min(states, key=lambda state: sum(map(len, _misfits(state, expected).values())))
        raise HarnessError(
            f"The weights in {path.name} do not fit {type(module).__name__}. Keys: "
            f"{'; '.join(_counted(found, problem) for problem, found in _misfits(closest, expected).items())}. "
            "Name the class that saved them, with its arguments as model.options.KEY=VALUE."
        )
    names = [state.name for state in fitting]
    chosen = fitting[names.index(chosen_name(names, state_name, path, _usual(fitting)))]
    # The module's own dictionary carries the versions of its layers, which quantised ones need.
    current.update({keys[key]: value for key, value in chosen.entries.items() if key in keys})
    module.load_state_dict(current)

    notes = []
    others = [name for name in names if name != chosen.name]
    if others:
        notes.append(f"its weights are those under {chosen.name}; model.state chooses {' or '.join(others)} instead")
    ignored = [key for key in chosen.siblings if not any(_holds(state, key) for state in fitting)]
    if not normalised and (statistics := list(filter(NORMALISER.search, ignored))):
        raise HarnessError(
            f"{path.name} holds {statistics[0]} beside the weights of {type(module).__name__}, so they were trained "
            "on normalised inputs. Name the class that saved them in model.factory, or give those values as "
            "model.mean and model.std; model.mean=0 says that there are none."
        )
    if ignored:
        notes.append(f"its weights are those with the prefix {chosen.prefix}, leaving {_counted(ignored, 'unused')}")
    if chosen.prefix:
        notes.append(
            f"its weights were saved from a wrapper, under the prefix {chosen.prefix[:-1]}; if that wrapper "
            "preprocesses its inputs, name it in model.factory, or set model.mean and model.std"
        )
    return tuple(notes)


def chosen_name(names: list[str], state_name: str | None, path: Path, usual: str | None = None) -> str:
    """Choose among the models or states in a file. `state_name` may leave out where a prefix is nested."""
    if state_name is not None:
        found = [name for name in names if name == state_name] or [
            name for name in names if name.endswith(f".{state_name}")
        ]
        if len(found) != 1:
            raise HarnessError(
                f"{path.name} has no fitting weights under model.state={state_name}. {suggest(state_name, names)}"
            )
        return found[0]
    if len(names) > 1 and usual is None:
        raise HarnessError(f"{path.name} holds several sets of weights. Set model.state to {' or '.join(names)}.")
    return usual or names[0]


def _usual(states: list[_State]) -> str | None:
    for place in USUAL_PLACES:
        found = [state for state in states if state.place == place]
        if found:
            return found[0].name if len(found) == 1 else None
    return None


def _holds(state: _State, key: str) -> bool:
    return key.startswith(state.prefix) and key.removeprefix(state.prefix) in state.entries


def _states(checkpoint: Any, expected: Mapping[str, Any]) -> Iterator[_State]:
    for place, dictionary in _dictionaries(checkpoint, ""):
        saved = {WRAPPERS.sub("", str(key)): value for key, value in dictionary.items()}
        prefixes = {""}
        for key in saved:
            starts = (dot.end() for dot in re.finditer(r"\.", key))
            prefixes |= {key[:start] for start in starts if key[start:] in expected}
        found = [_under(place, prefix, saved) for prefix in sorted(prefixes)]
        # A part of a larger network can have the keys of a small one, so a closer prefix is no further choice.
        yield from found[:1] if not _misfits(found[0], expected) else found


def _under(place: str, prefix: str, saved: dict[str, Any]) -> _State:
    entries = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
    siblings = [key for key, value in saved.items() if isinstance(value, Tensor) and not key.startswith(prefix)]
    return _State(place, prefix, entries, siblings)


def _dictionaries(saved: Any, place: str) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Every dictionary of tensors, however deep it lies."""
    if isinstance(saved, nn.Module):
        yield place, saved.state_dict()
    elif isinstance(saved, list | tuple) and len(saved) == 1:
        yield from _dictionaries(saved[0], place)
    elif isinstance(saved, Mapping | list | tuple):
        items = saved if isinstance(saved, Mapping) else dict(enumerate(saved))
        if isinstance(saved, Mapping) and any(isinstance(value, Tensor) for value in items.values()):
            yield place, items
        for key, value in items.items():
            yield from _dictionaries(value, f"{place}.{key}".lstrip("."))


def _misfits(state: _State, expected: Mapping[str, Any]) -> dict[str, list[str]]:
    saved = state.entries
    tensors = {key: value for key, value in saved.items() if isinstance(value, Tensor)}
    sized = {key for key, value in expected.items() if isinstance(value, Tensor) and not nn.parameter.is_lazy(value)}
    problems = {
        # Checkpoints from before torch 0.4.1 lack this counter, which inference does not use.
        "missing": [key for key in expected if key not in saved and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in tensors if key not in expected],
        "of another shape": [key for key in tensors if key in sized and tensors[key].shape != expected[key].shape],
    }
    return {problem: keys for problem, keys in problems.items() if keys}


def _counted(keys: list[str], adjective: str) -> str:
    more = ", ..." if len(keys) > KEYS_SHOWN else ""
    return f"{len(keys)} {adjective} ({', '.join(keys[:KEYS_SHOWN])}{more})"


def _checkpoint(path: Path, trusted: bool) -> Any:
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            from safetensors.torch import load_file

            return load_file(path)
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=not trusted)
    except pickle.UnpicklingError as error:
        if trusted or "GLOBAL" not in str(error):
            raise ValueError("it is no checkpoint") from error
        raise untrusted(f"{path.name} holds pickled objects besides tensors") from error
