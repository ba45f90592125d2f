"""Checks on a user's preset. Hydra would merge these mistakes in, and they would fail later or not at all."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from harness.core.errors import HarnessError
from harness.core.fields import spell

# For these groups, setting the name chooses what it names.
CHOSEN_BY_NAME = ("model", "framework")


def read_preset(path: Path, options: Mapping[str, Collection[str]], sections: Collection[str]) -> dict[str, Any]:
    """`options` holds each group's options, and `sections` the top-level keys that hold further keys."""
    try:
        preset: Any = OmegaConf.to_container(OmegaConf.load(path))
    except OSError as error:
        # OmegaConf raises this for a file that holds a single number, too.
        raise HarnessError(f"Cannot read {path} ({error}). Write a preset as lines of KEY: VALUE.") from error
    if not isinstance(preset, dict):
        raise HarnessError(f"{path} holds a list. Write a preset as lines of KEY: VALUE, without a leading -.")
    for key, value in preset.items():
        if mistake := _mistake(str(key), value, options, sections):
            raise HarnessError(f"In {path}, {mistake}")
    return preset


def included_presets(preset: Mapping[str, Any]) -> list[str]:
    return [entry for entry in preset.get("defaults", []) if isinstance(entry, str) and entry != "_self_"]


def looks_like_a_sweep(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and bool(re.search(r",|^range\(", value)))


def as_sweep(key: str, value: Any) -> str:
    """How a preset chooses or sweeps these values of a key."""
    values = ",".join(map(spell, value)) if isinstance(value, list) else spell(value)
    return f"hydra: {{sweeper: {{params: {{{key}: '{values}'}}}}}}"


def _mistake(key: str, value: Any, options: Mapping[str, Collection[str]], sections: Collection[str]) -> str | None:
    if key == "defaults":
        return _mistake_in_defaults(value, options)
    if "." in key:
        return f"{key} must be nested. Write: {_nested(key, value)}"
    if key in options and value and not isinstance(value, dict):
        return f"{key} is chosen in the sweep. Write: {as_sweep(key, value)}"
    if key in options and key not in CHOSEN_BY_NAME and _is_only_a_name(value, options[key]):
        return f"{key}.name does not choose the {key}. Write: {as_sweep(key, value['name'])}"
    if key in (*sections, "hydra") and not isinstance(value, dict):
        return f"{key} holds further keys. Write {key}: {{KEY: VALUE}}, or leave it out."
    if key == "hydra":
        return _mistake_in_hydra(value)
    return None


def _mistake_in_defaults(defaults: Any, options: Mapping[str, Collection[str]]) -> str | None:
    if not isinstance(defaults, list):
        return "defaults must be a list. Write: defaults: [PRESET, _self_]"
    for entry in defaults:
        for group, option in entry.items() if isinstance(entry, dict) else ():
            name = str(group).removeprefix("override ").removeprefix("/")
            if name in options and name != "experiment" and group != f"override /{name}":
                return f"defaults must override the {name}. Write: defaults: [override /{name}: {spell(option)}]"
    return None


def _mistake_in_hydra(settings: Mapping[Any, Any]) -> str | None:
    for key, value in settings.items():
        if "." in str(key):
            return f"hydra.{key} must be nested. Write: {_nested(f'hydra.{key}', value)}"
    sweeper = settings.get("sweeper", {})
    if not isinstance(sweeper, dict) or not isinstance(sweeper.get("params") or {}, dict):
        return f"hydra.sweeper.params holds a line for each key. Write, for example: {as_sweep('seed', [0, 1])}"
    return None


def _is_only_a_name(value: Any, options: Collection[str]) -> bool:
    return isinstance(value, dict) and value.keys() == {"name"} and str(value["name"]) in options


def _nested(key: str, value: Any) -> str:
    outer, dot, inner = key.partition(".")
    if dot:
        return f"{outer}: {{{_nested(inner, value)}}}"
    return f"{key}: {value if isinstance(value, dict) else spell(value)}"
