"""The settings under `hydra`, from presets and from the command line. Each one is used, or refused by name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from harness.cli.hydra.files import Choices, Configs
from harness.core.errors import HarnessError
from harness.core.fields import leaves
from harness.store.secret_settings import require_no_secrets

FILLED_BY_HYDRA = ("runtime.", "overrides.", "job.override_dirname")
# The harness reads these elsewhere: as --config-dir, as the sweep, and as -m.
READ_ELSEWHERE = ("searchpath.", "sweeper.params.", "mode.")
LOGGING = ("job_logging", "hydra_logging")
# These ask for no log files, which the harness does not write anyway.
QUIET_LOGGING = ("disabled", "none")
FOLDERS = ("run.dir", "sweep.dir", "sweep.subdir", "output_subdir")
HOOKS = ("callbacks.", "job.env_set.", "job.env_copy.")
FOR_SWEEPS = (*HOOKS, "launcher.", "sweeper.", "job.name.", "job.config.", *(f"{key}." for key in FOLDERS))
LAUNCHERS = {"JoblibLauncher": "joblib", "LocalLauncher": "submitit_local", "SlurmLauncher": "submitit_slurm"}
SWEEPERS = {"BasicSweeper": "basic", "OptunaSweeper": "optuna"}


REFUSED = {
    "searchpath": "Give your folder as --config-dir DIR.",
    "sweeper.max_batch_size": "Limit the launcher's parallel jobs instead.",
    "sweeper.search_space": "Write hydra.sweeper.params instead.",
    "sweeper.custom_search_space": "Write hydra.sweeper.params instead.",
    **dict.fromkeys((*LOGGING, "verbose"), "The record is in MLflow. For a log file, redirect the output."),
}


@dataclass(frozen=True)
class HydraSettings:
    # With all that was typed for Hydra, and the preset that holds any settings of its own.
    configs: Configs
    choices: Choices = ()
    # The keys under `hydra` that differ from Hydra's defaults.
    changed: frozenset[str] = frozenset()
    # One of LAUNCHERS' names, or the class of another plugin. None runs the jobs in this process.
    launcher: str | None = None
    searches: bool = False

    @property
    def composed(self) -> DictConfig:
        return self.configs.composed(self.choices)

    @property
    def sets_folders(self) -> bool:
        return any(key in self.changed for key in FOLDERS)

    @property
    def has_callbacks(self) -> bool:
        return any(key.startswith("callbacks.") for key in self.changed)

    @property
    def has_hooks(self) -> bool:
        """Whether Hydra has anything to do around each job."""
        return self.sets_folders or any(f"{key}.".startswith(HOOKS) for key in self.changed)


def plugin_choices(words: Iterable[str]) -> tuple[str, ...]:
    """The words that choose a file. The others can name keys that only a preset's launcher or sweeper has."""
    return tuple(word for word in words if re.match(r"hydra/\w+=", word))


def hydra_settings(
    configs: Configs, words: tuple[str, ...], presets: Sequence[str], users_options: Iterable[tuple[str, str]]
) -> HydraSettings:
    """Return the settings of a whole command, on which all its presets must agree.

    `words` are all that was typed for Hydra, and `configs` has the `plugin_choices` among them.
    """
    users_presets = [name for name in presets if configs.is_users("experiment", name)]
    for option in users_options:
        if _hydra_node(configs, (option,)) != _hydra_node(configs, ()):
            raise HarnessError(
                f"{configs.option(*option)} holds settings of Hydra, which apply to a whole command. "
                "Move them into a preset, or type them."
            )
    if not words and not users_presets:
        return HydraSettings(configs)
    typed = _changes(configs, ())
    by_preset = {name: _changes(configs, (("experiment", name),)) for name in users_presets}
    holders = [name for name, changes in by_preset.items() if changes != typed]
    for other in holders:
        if by_preset[other] != by_preset[holders[0]]:
            raise HarnessError(
                f"The experiments {holders[0]} and {other} differ in their settings of Hydra, which apply to a whole "
                "command. Run them one by one."
            )
    choices = (("experiment", holders[0]),) if holders else ()
    return _checked(replace(configs, hydra_overrides=words), choices)


def _checked(configs: Configs, choices: Choices) -> HydraSettings:
    hydra = configs.composed(choices).hydra
    changes = _changes(configs, choices)
    # --config-dir sets the search path too, after what was typed.
    if any(word.startswith("hydra.searchpath") for word in configs.hydra_overrides):
        changes["searchpath"] = True
    for key, advice in REFUSED.items():
        if any(f"{name}.".startswith(f"{key}.") and value is not None for name, value in changes.items()):
            raise HarnessError(f"hydra.{key} is not supported. {advice}")
    for key in changes:
        if not f"{key}.".startswith(FOR_SWEEPS):
            raise HarnessError(f"hydra.{key} is not supported. Leave it out.")
        if not configs.sweeps:
            raise HarnessError(f"harness {configs.command} runs no sweep. Leave hydra.{key.partition('.')[0]} out.")
    # The sweeper alone gets its storage, and a job's config is written without that password.
    written = {f"hydra.{key}": value for key, value in changes.items() if key != "sweeper.storage"}
    require_no_secrets(written, "Put it in an environment variable, and write ${oc.env:NAME}.")
    launcher, sweeper = (str(hydra[key].get("_target_")).rpartition(".")[2] for key in ("launcher", "sweeper"))
    if launcher == "None":
        raise HarnessError("The file of hydra/launcher names no plugin. Begin it like this: defaults: [joblib, _self_]")
    if sweeper not in SWEEPERS:
        name = hydra.runtime.choices["hydra/sweeper"]
        raise HarnessError(f"hydra/sweeper={name} is not supported. Use optuna, or a file with: defaults: [optuna]")
    return HydraSettings(
        configs=configs,
        choices=choices,
        changed=frozenset(changes),
        launcher=None if launcher == "BasicLauncher" else LAUNCHERS.get(launcher, launcher),
        searches=SWEEPERS[sweeper] != "basic",
    )


def _changes(configs: Configs, choices: Choices) -> dict[str, Any]:
    """The settings that ask for something else than the harness does without them."""
    defaults = _hydra_node(Configs(configs.command, configs.folder), ())
    settings = _hydra_node(configs, choices)
    chosen = configs.composed(choices).hydra.runtime.choices
    quiet = [f"{key}." for key in LOGGING if chosen[f"hydra/{key}"] in QUIET_LOGGING]
    changes = {
        key: value
        for key, value in settings.items()
        if (key not in defaults or value != defaults[key]) and not f"{key}.".startswith((*READ_ELSEWHERE, *quiet))
    }
    # It moves the callbacks alone, so without any it changes nothing.
    changes.pop("job.chdir", None)
    if changes.get("output_subdir", "") is None:
        del changes["output_subdir"]
    return changes


def _hydra_node(configs: Configs, choices: Choices) -> dict[str, Any]:
    settings = leaves(cast(dict[str, Any], OmegaConf.to_container(configs.composed(choices).hydra)))
    return {key: value for key, value in settings.items() if not key.startswith(FILLED_BY_HYDRA)}
