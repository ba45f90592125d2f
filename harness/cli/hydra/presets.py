"""Presets, which `experiment=` chooses: their sweeps, and the mistakes that Hydra would merge in unnoticed."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.files import Choices, Configs
from harness.cli.hydra.globs import matched
from harness.cli.hydra.overrides import Override, parse_override, unquote
from harness.cli.hydra.trees import IMPLIED
from harness.core.errors import HarnessError
from harness.core.fields import leaves, spell

# For these groups, setting the name chooses what it names.
CHOSEN_BY_NAME = ("model", "framework")


@dataclass(frozen=True)
class Preset:
    sweep: dict[str, Override]
    # The presets that it is a part of, and last itself. Empty where none was chosen.
    names: tuple[str, ...] = ()


def chosen_presets(configs: Configs, axes: Mapping[str, Override], within: tuple[str, ...] = ()) -> list[Preset]:
    """Each chosen experiment with its own sweep, which Hydra drops when experiments are swept.

    One that sweeps `experiment` stands for those parts. A part's own sweep replaces the same keys of the whole.
    """
    if "experiment" not in axes or "experiment" not in configs.groups:
        # A sweeper's file, or the command line, can hold a sweep too.
        return [Preset(_sweep_of(configs, (), chosen=axes.keys()) if configs.hydra_overrides else {})]
    presets = []
    for name in map(unquote, matched(axes["experiment"], configs).values):
        if name in within:
            raise HarnessError(f"The experiment {name} is a part of itself. Take it out of {within[-1]}.")
        choices = configs.choices({"experiment": name})
        _check_preset(configs, name)
        sweep = _sweep_of(configs, choices, chosen=axes.keys())
        if "experiment" not in sweep:
            presets.append(Preset({"experiment": Override("experiment", (name,)), **sweep}, (*within, name)))
        elif configs.tree(choices) != configs.tree(()):
            raise HarnessError(
                f"The experiment {name} has parts, which would not see its other settings. "
                "Move those into its hydra.sweeper.params."
            )
        else:
            parts = chosen_presets(configs, sweep, (*within, name))
            presets += [Preset(sweep | part.sweep, part.names) for part in parts]
    return presets


def _check_preset(configs: Configs, name: str, within: tuple[str, ...] = ()) -> None:
    """A user's preset, and those that it builds on."""
    if not configs.is_users("experiment", name):
        return
    if name in within:
        raise HarnessError(f"The experiment {name} builds on itself. Take it out of the defaults of {within[-1]}.")
    options = {group: configs.options(group) for group in configs.groups}
    sections = [key for key, value in configs.tree(()).items() if isinstance(value, dict)]
    with hydra_errors_explained():
        preset = _read_preset(configs.option("experiment", name), options, sections)
    for included in _included_presets(preset):
        _check_preset(configs, included, (*within, name))


def _sweep_of(configs: Configs, choices: Choices, chosen: Collection[str]) -> dict[str, Override]:
    """The preset's hydra.sweeper.params, and the options that its keys imply for groups that are not `chosen`."""
    config = configs.composed(choices)
    with hydra_errors_explained():
        node = config.hydra.sweeper.get("params")
        params = cast(dict[str, Any], OmegaConf.to_container(node, resolve=True)) if node else {}
    sweep = {}
    for key, values in leaves(params).items():
        if key in configs.groups and isinstance(values, list):
            values = ",".join(map(spell, values))
        override = parse_override(f"{key}={values}", multirun=True)
        sweep[override.key] = override
    settings = leaves(configs.tree(choices))
    for key, (group, option) in IMPLIED.items():
        if group in chosen or not configs.sweeps or not (key in sweep or settings.get(key)):
            continue
        if settings[f"{group}.name"] == configs.tree(())[group]["name"]:
            sweep.setdefault(group, Override(group, (option,)))
    return sweep


def _read_preset(path: Path, options: Mapping[str, Collection[str]], sections: Collection[str]) -> dict[str, Any]:
    """Read and check a preset. `options` holds each group's, and `sections` the top-level keys that hold others."""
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


def _included_presets(preset: Mapping[str, Any]) -> list[str]:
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
