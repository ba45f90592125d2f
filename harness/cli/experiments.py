"""Presets, which `experiment=` chooses, and the sweeps that they bring along."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, cast

from omegaconf import OmegaConf

from harness.cli.config_files import Choices, Configs
from harness.cli.globs import matched
from harness.cli.hydra_errors import hydra_errors_explained
from harness.cli.keys import IMPLIED
from harness.cli.overrides import Override, parse_override, unquote
from harness.cli.presets import included_presets, read_preset
from harness.core.errors import HarnessError
from harness.core.fields import leaves, spell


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
        preset = read_preset(configs.option("experiment", name), options, sections)
    for included in included_presets(preset):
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
