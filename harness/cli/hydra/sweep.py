"""Expand a command line into jobs, and compose every one before any of them runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from harness.cli.hydra.arguments import Arguments
from harness.cli.hydra.files import Configs
from harness.cli.hydra.globs import STORED_NAME_KEYS, matched
from harness.cli.hydra.grid import Grid, without_deleted
from harness.cli.hydra.job import Job
from harness.cli.hydra.overrides import MAX_JOBS, Override, parse_override, unquote, without_float_noise
from harness.cli.hydra.presets import Preset, chosen_presets
from harness.cli.hydra.settings import hydra_settings, plugin_choices
from harness.cli.hydra.trees import IMPLIED, is_settable, keys_of
from harness.core.errors import HarnessError, suggest


class Sweep:
    """All that a command line asks for: one grid for each preset, and Hydra's settings for running them."""

    def __init__(self, command: str, arguments: Arguments) -> None:
        self.configs = Configs(command, arguments.config_dir, plugin_choices(arguments.hydra_overrides))
        self.multirun = arguments.multirun
        self._typed = _typed_overrides(self.configs, arguments)
        self._implied = self._typed.keys() - {override.key for override in arguments.overrides}
        deletions = (override for override in arguments.overrides if override.deletes)
        self._deletions = [deletion for deletion in deletions if deletion.values or deletion.key not in self._typed]
        self._presets = chosen_presets(self.configs, self._typed)
        self.grids = [self._grid(preset) for preset in self._presets]
        names = dict.fromkeys(name for preset in self._presets for name in preset.names)
        options = dict.fromkeys(option for grid in self.grids for option in grid.users_options)
        self.hydra = hydra_settings(self.configs, arguments.hydra_overrides, list(names), options)

    @cached_property
    def jobs(self) -> list[Job]:
        """The distinct jobs. Under a sweeper that searches, they stand for its trials in the checks."""
        if self.hydra.searches:
            points = [(grid, point) for grid in self.grids for point in grid.probes()]
        else:
            self._require_a_finite_grid()
            points = [(grid, point) for grid in self.grids for point in grid.points()]
        jobs: dict[str, Job] = {}
        for grid, point in points:
            job = grid.job(point)
            jobs.setdefault(repr((job.config, job.threat)), job)
        self._require_every_key_used()
        return list(jobs.values())

    def trial(self, words: Sequence[str]) -> Job:
        """The job for the values that a sweeper has drawn, which it gives as `key=value`."""
        (grid,) = self.grids
        point = {key: axis.values[0] for key, axis in grid.axes.items()}
        for word in words:
            key, _, value = word.partition("=")
            # The sweeper gives back the text of a choice without its quotes.
            choices = {unquote(text): text for text in grid.axes[key].values}
            value = without_float_noise(value)
            point[key] = choices.get(value) or parse_override(f"{key}={value}", multirun=False).values[0]
        return grid.job(point)

    def _grid(self, preset: Preset) -> Grid:
        axes = preset.sweep | {key: override for key, override in self._typed.items() if key != "experiment"}
        axes |= {group: preset.sweep[group] for group in self._implied if self._takes_typed_keys(preset, group)}
        axes = {key: axis if key in STORED_NAME_KEYS else matched(axis, self.configs) for key, axis in axes.items()}
        axes, deleted = without_deleted(self.configs, axes, self._deletions)
        grid = Grid(self.configs, axes, frozenset(self._typed), deleted)
        named = {key: matched(axes[key], self.configs, grid.stored_names) for key in STORED_NAME_KEYS if key in axes}
        return replace(grid, axes=axes | named)

    def _takes_typed_keys(self, preset: Preset, group: str) -> bool:
        """Whether the preset has one choice for the group, which has the typed keys that would imply another."""
        choice = preset.sweep.get(group)
        if choice is None or len(choice.values) != 1 or unquote(choice.values[0]) not in self.configs.options(group):
            return False
        keys = keys_of(self.configs.tree(((group, unquote(choice.values[0])),)))
        return all(key in keys for key in self._typed if key in IMPLIED and IMPLIED[key][0] == group)

    def _require_a_finite_grid(self) -> None:
        axes = [axis for grid in self.grids for axis in grid.axes.values()]
        for axis in axes:
            if axis.is_interval:
                raise HarnessError(
                    f"{axis.key}={axis.distribution} has endless values. Add hydra/sweeper=optuna to search among "
                    "them, or write a range(START,STOP,STEP)."
                )
        jobs = sum(math.prod(len(axis.values) for axis in grid.axes.values()) for grid in self.grids)
        if jobs > MAX_JOBS:
            swept = dict.fromkeys(axis.key for axis in axes if len(axis.values) > 1)
            raise HarnessError(
                f"Sweeping {', '.join(swept)} makes {jobs:,} jobs, beyond the limit of {MAX_JOBS:,} in a sweep. "
                "Split it into several commands."
            )

    def _require_every_key_used(self) -> None:
        asked = set(self._typed)
        for preset, grid in zip(self._presets, self.grids, strict=True):
            # A preset's attack.steps rightly goes unused once another attack is typed or taken out.
            changed = {*self._typed, *(deletion.key for deletion in self._deletions)}
            asked |= {key for key in preset.sweep if key in grid.axes and key.partition(".")[0] not in changed}
            asked |= set(grid.deleted)
        known = {*self.configs.groups, *(key for grid in self.grids for key in grid.known)}
        used = {key for grid in self.grids for key in grid.used}
        # Every attack has a norm and is targeted or not, so these two are checked by their values.
        checked_later = {"attack.norm", "attack.targeted"} if "attack" in known else set()
        for key in sorted(asked - used - checked_later):
            if key in known:
                raise HarnessError(f"{key} cannot be changed. Set train.*, protocol.* or attack.eps instead.")
            advice = suggest(key, filter(is_settable, known))
            if key in self._typed and self._typed[key].adds and "." not in key:
                advice += f" A new key must be used, as in ${{{key}}}. For a label, write tags.{key}=..."
            raise HarnessError(f"There is no setting {key} here. {advice}")


def _typed_overrides(configs: Configs, arguments: Arguments) -> dict[str, Override]:
    """Return the overrides by key, with the options that keys imply. As in Hydra, the last word on a key counts."""
    typed = {}
    for override in arguments.overrides:
        if override.key == "attack" and not configs.sweeps and "attacks" in configs.tree(()):
            # As reports and hints print one.
            typed["attacks"] = replace(override, key="attacks", values=(f"[{','.join(override.values)}]",))
        elif not override.deletes:
            typed[override.key] = override
        elif not override.values:
            typed.pop(override.key, None)
    for key, (group, option) in IMPLIED.items():
        if key in typed and group in configs.groups:
            typed.setdefault(group, Override(group, (option,)))
    return typed
