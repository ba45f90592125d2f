"""Presets, which `experiment=` chooses, and the sweeps that they bring along."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from omegaconf import OmegaConf

from harness.cli.arguments import Override, parse_override, unquote
from harness.cli.configs import IMPLIED, Configs, composed, hydra_errors_explained
from harness.cli.presets import included_presets, read_preset
from harness.core.errors import HarnessError
from harness.core.fields import leaves, spell
from harness.core.paths import CONF


def preset_sweeps(
    configs: Configs, axes: Mapping[str, Override], within: tuple[str, ...] = ()
) -> list[dict[str, Override]]:
    """Each chosen experiment with its own sweep, which Hydra drops when experiments are swept.

    One that sweeps `experiment` stands for those parts. A part's own sweep replaces the same keys of the whole.
    """
    if "experiment" not in axes or "experiment" not in configs.groups:
        return [{}]
    presets = []
    for name in axes["experiment"].values:
        if name in within:
            raise HarnessError(f"The experiment {name} is a part of itself. Take it out of {within[-1]}.")
        choices = configs.choices({"experiment": name})
        _check_preset(configs, unquote(name))
        sweep = _sweep_of(configs, choices, chosen=axes.keys())
        if "experiment" not in sweep:
            presets.append({"experiment": Override("experiment", (name,)), **sweep})
        elif composed(configs, choices) != composed(configs, ()):
            raise HarnessError(
                f"The experiment {name} has parts, which would not see its other settings. "
                "Move those into its hydra.sweeper.params."
            )
        else:
            presets += [sweep | part for part in preset_sweeps(configs, sweep, (*within, name))]
    return presets


def _check_preset(configs: Configs, name: str, within: tuple[str, ...] = ()) -> None:
    """A user's preset, and those that it builds on."""
    path = configs.options("experiment").get(name)
    if path is None or path.is_relative_to(CONF):
        return
    if name in within:
        raise HarnessError(f"The experiment {name} builds on itself. Take it out of the defaults of {within[-1]}.")
    options = {group: configs.options(group) for group in configs.groups}
    sections = [str(key) for key, value in composed(configs, ()).items_ex(resolve=False) if OmegaConf.is_dict(value)]
    with hydra_errors_explained():
        preset = read_preset(path, options, sections)
    for included in included_presets(preset):
        _check_preset(configs, included, (*within, name))


def _sweep_of(configs: Configs, choices: tuple[str, ...], chosen: Collection[str]) -> dict[str, Override]:
    """The preset's hydra.sweeper.params, and the options that its keys imply for groups that are not `chosen`."""
    config = configs.compose(choices, with_hydra=True)
    with hydra_errors_explained():
        params = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweeper, resolve=True))["params"] or {}
    sweep = {}
    for key, values in leaves(params).items():
        if key in configs.groups and isinstance(values, list):
            values = ",".join(map(spell, values))
        sweep[key] = parse_override(f"{key}={values}", multirun=True)
    settings = leaves(cast(dict[str, Any], OmegaConf.to_container(config)))
    for key, (group, option) in IMPLIED.items():
        is_default = group not in chosen and settings[f"{group}.name"] == composed(configs, ())[group].name
        if is_default and (key in sweep or settings.get(key)):
            sweep.setdefault(group, Override(group, (option,)))
    return sweep
