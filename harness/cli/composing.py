"""Expand a command line into jobs, and have Hydra compose every one before any of them runs."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from harness.cli.arguments import MAX_JOBS, Arguments, Override, quote, unquote, value_of
from harness.cli.configs import GROUPS, IMPLIED, Configs, Job, is_known, is_settable, keys_of
from harness.cli.experiments import preset_sweeps
from harness.core.errors import HarnessError, suggest
from harness.core.specs import THREAT_SETTINGS


def compose_sweep(command: str, arguments: Arguments) -> list[Job]:
    """A key that only some of the swept options have, such as attack.steps, goes to those."""
    configs = Configs(command, arguments.config_dir)
    typed = _typed_overrides(configs, arguments)
    launcher = _launcher_overrides(command, arguments)
    jobs: dict[str, Job] = {}
    used: set[str] = set()
    known: set[str] = set(configs.groups)
    asked = set(typed)
    presets = preset_sweeps(configs, typed)
    grids = [preset | {key: override for key, override in typed.items() if key != "experiment"} for preset in presets]
    _require_few_enough_jobs(grids)
    for preset, axes in zip(presets, grids, strict=True):
        # A preset's attack.steps rightly goes unused once another attack is typed.
        asked |= {key for key in preset if key.partition(".")[0] not in typed}
        # Attacks vary fastest, so that an interrupted sweep leaves whole models behind.
        keys = sorted(axes, key=lambda key: key.startswith("attack"))
        for values in itertools.product(*(axes[key].values for key in keys)):
            overrides = dict(zip(keys, values, strict=True))
            has_own_budget = _split_budget(overrides, typed_budget="attack.eps" in typed, typed="attack" in typed)
            available = keys_of(configs, configs.choices(overrides))
            applicable = {key: value for key, value in overrides.items() if is_known(key, available)}
            known |= available
            used |= applicable.keys()
            threat = _threat_settings({key: value for key, value in overrides.items() if key not in applicable})
            job = Job(configs, applicable, configs.resolve(applicable), has_own_budget, threat, launcher)
            jobs.setdefault(repr((job.config, job.threat)), job)
    # Every attack has a norm and is targeted or not, so these two are checked by their values.
    checked_later = {"attack.norm", "attack.targeted"} if "attack" in known else set()
    for key in asked - used - checked_later:
        if key in known:
            raise HarnessError(f"{key} cannot be changed. Set train.*, protocol.* or attack.eps instead.")
        raise HarnessError(f"There is no setting {key} here. {suggest(key, filter(is_settable, known))}")
    return list(jobs.values())


def single(sweep: list[Job]) -> Job:
    if len(sweep) > 1:
        raise HarnessError(f"harness {sweep[0].configs.command} does not sweep. Run it once for each value.")
    return sweep[0]


def _typed_overrides(configs: Configs, arguments: Arguments) -> dict[str, Override]:
    """By key, with the options that the keys imply and without Hydra's own."""
    typed = {
        override.key: override for override in arguments.overrides if not override.key.startswith(("hydra.", "hydra/"))
    }
    for key, (group, option) in IMPLIED.items():
        if key in typed and group in configs.groups:
            typed.setdefault(group, Override(group, (option,)))
    return typed


def _threat_settings(overrides: Mapping[str, str]) -> dict[str, Any]:
    return {key: value_of(overrides[f"attack.{key}"]) for key in THREAT_SETTINGS if f"attack.{key}" in overrides}


def _require_few_enough_jobs(grids: list[dict[str, Override]]) -> None:
    jobs = sum(math.prod(len(axis.values) for axis in axes.values()) for axes in grids)
    if jobs > MAX_JOBS:
        swept = dict.fromkeys(key for axes in grids for key, axis in axes.items() if len(axis.values) > 1)
        raise HarnessError(
            f"Sweeping {', '.join(swept)} makes {jobs:,} jobs, beyond the limit of {MAX_JOBS:,} in a sweep. "
            "Split it into several commands."
        )


def _launcher_overrides(command: str, arguments: Arguments) -> tuple[str, ...]:
    """Jobs run in the current folder and write no Hydra output, so the rest of hydra.* changes nothing."""
    words = []
    for override in arguments.overrides:
        key, value = override.key, ",".join(override.values)
        if key.startswith(("hydra/launcher", "hydra.launcher.")) and value != "basic":
            if "model" not in GROUPS.get(command, ()):
                raise HarnessError(f"harness {command} runs no sweep. Leave {key} out.")
            # Users make up the keys under additional_parameters.
            prefix = "++" if "additional_parameters." in key else ""
            words.append(f"{prefix}{key}={value}")
        elif key.startswith("hydra/") and value not in ("basic", "disabled", "none"):
            raise HarnessError(f"{key} is not supported. Leave it out.")
    return tuple(words)


def _split_budget(overrides: dict[str, str], *, typed_budget: bool, typed: bool) -> bool:
    """Turn attack=pgd@8/255 into attack=pgd attack.eps=8/255. What the user typed beats a preset."""
    if "attack" not in overrides:
        return False
    overrides["attack"], at, budget = unquote(overrides["attack"]).partition("@")
    if not at or (typed_budget and not typed):
        return False
    overrides["attack.eps"] = quote(budget)
    return True
