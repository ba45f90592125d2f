"""A command's config files, as Hydra composes them for a choice of options."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import cast

from hydra import initialize_config_dir
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.cli.hydra_errors import hydra_errors_explained
from harness.cli.overrides import quote, unquote
from harness.cli.trees import Tree
from harness.core.attack_word import AttackWord
from harness.core.errors import HarnessError, suggest
from harness.core.paths import CONF
from harness.core.redaction import holds_secret

MODEL_GROUPS = ("framework", "dataset", "model", "recipe", "defence")
GROUPS = {"train": MODEL_GROUPS, "evaluate": (*MODEL_GROUPS, "attack", "experiment"), "gate": ("dataset",)}
# Users may have had files of these names before they were built in. Theirs still win.
LATER_OPTIONS = (
    *(f"attack/{name}" for name in ("cascade", "race", "characters", "deepwordbug", "synonyms", "paraphrases")),
    *(f"experiment/{name}" for name in ("first_run", "strong", "advglue", "glue_x", "text_audit")),
    *(f"attack/{name}" for name in ("search", "exact", "capgd", "caa")),
    "attack/strongest",
    "experiment/table_audit",
    "dataset/text",
    "dataset/table",
    "model/http",
    "defence/detector",
    "attack/adaptive_square",
    "experiment/monitoring",
)

# Each chosen group with its option.
Choices = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Configs:
    """A command's config files, and those in the user's --config-dir."""

    command: str
    folder: Path | None = None
    # Words for Hydra itself, such as the choice of a launcher.
    hydra_overrides: tuple[str, ...] = ()
    # The settings under a group's key, by the preset, the group and its built-in option.
    _sections: dict[tuple[str | None, str, str], Tree] = field(default_factory=dict, compare=False)
    # One whole tree for each preset and set of chosen groups.
    _latest: dict[tuple[str | None, frozenset[str]], Tree] = field(default_factory=dict, compare=False)
    # Holds OmegaConf's cache of its resolvers' results.
    interpolated: DictConfig = field(default_factory=lambda: DictConfig({}), compare=False)

    def __post_init__(self) -> None:
        for path in self.folder.glob("*/*.yaml") if self.folder else ():
            self.require_unshadowed(f"{path.parent.name}/{path.stem}")

    def require_unshadowed(self, option: str) -> None:
        """Where the user has a file named like a built-in one, Hydra would silently use the built-in one."""
        if self.folder is None or self.folder == CONF or option in LATER_OPTIONS:
            return
        path = self.folder / f"{option}.yaml"
        if path.exists() and (CONF / f"{option}.yaml").exists():
            raise HarnessError(
                f"{path} is named like a built-in {path.parent.name}. Rename it; to build on the built-in one, "
                f"begin it with: defaults: [{path.stem}, _self_]"
            )

    @property
    def groups(self) -> tuple[str, ...]:
        return GROUPS.get(self.command, ())

    @property
    def sweeps(self) -> bool:
        return "model" in self.groups

    def options(self, group: str) -> dict[str, Path]:
        return self._options[group]

    def option(self, group: str, name: str) -> Path:
        options = self.options(group)
        if name not in options:
            raise HarnessError(f"There is no {group} {name}. {suggest(name, options)}")
        return options[name]

    def attack_in(self, value: str) -> AttackWord:
        """Read a value of `attack`. The word's label is an option, and a dot in a user's option is no variant."""
        word = AttackWord.read(unquote(value))
        return word if word.label in self.options("attack") else word.with_name_as_setting()

    def option_in(self, group: str, value: str) -> str:
        return self.attack_in(value).label if group == "attack" else unquote(value)

    def is_users(self, group: str, name: str) -> bool:
        return (group, name) in self._users_options

    def choices(self, overrides: Mapping[str, str]) -> Choices:
        chosen = [(group, unquote(overrides[group])) for group in self.groups if group in overrides]
        choices = tuple(choice for choice in chosen if choice != ("experiment", "null"))
        for group, name in choices:
            self.option(group, name)
        return choices

    def built_in(self, choices: Choices) -> Choices:
        """Without the preset, and without the user's own options."""
        return tuple(
            (group, name) for group, name in choices if group != "experiment" and not self.is_users(group, name)
        )

    def tree(self, choices: Choices) -> Tree:
        """The settings for these choices, unresolved and without Hydra's own. Callers must not change them.

        Hydra takes a fifth of a second to compose. A built-in option fills its group's key alone, so a sweep's
        combinations are put together from the options that have been composed already.
        """
        if any(self.is_users(*choice) for choice in choices):
            return _tree(self, choices)
        preset = dict(choices).get("experiment")
        options = self.built_in(choices)
        shape = (preset, frozenset(dict(options)))
        if shape not in self._latest or any((preset, *option) not in self._sections for option in options):
            tree = self._latest[shape] = _tree(self, choices)
            self._sections.update({(preset, group, name): tree[group] for group, name in options})
        return self._latest[shape] | {group: self._sections[preset, group, name] for group, name in options}

    def composed(self, choices: Choices) -> DictConfig:
        """With Hydra's own settings. Callers must not change it."""
        return _composed(self, choices)

    def words(self, choices: Choices) -> list[str]:
        """The overrides by which Hydra makes these choices."""
        # Hydra misses a preset's own `# @package _global_` after a comment or a byte order mark.
        keys = {"experiment": "experiment@_global_"}
        words = [f"{keys.get(group, group)}={quote(self._name_for_hydra(group, name))}" for group, name in choices]
        search_path = [f"hydra.searchpath=[{quote(f'file://{self.folder}')}]"] if self.folder else []
        return [*words, *self.hydra_overrides, *search_path]

    @contextmanager
    def hydra(self) -> Iterator[Hydra]:
        with initialize_config_dir(str(CONF), job_name="harness", version_base="1.3"):
            yield cast(Hydra, GlobalHydra.instance().hydra)

    @cached_property
    def _options(self) -> dict[str, dict[str, Path]]:
        folders = [folder for folder in (CONF, self.folder) if folder]
        options = {}
        for group in self.groups:
            files = {path.stem: path for folder in folders for path in (folder / group).glob("*.yaml")}
            options[group] = dict(sorted(files.items()))
        return options

    @cached_property
    def _users_options(self) -> set[tuple[str, str]]:
        files = ((group, name, path) for group in self.groups for name, path in self.options(group).items())
        return {(group, name) for group, name, path in files if not path.is_relative_to(CONF)}

    def _name_for_hydra(self, group: str, name: str) -> str:
        """Hydra prefers a built-in file, so a user's of the same name is handed to it under another."""
        if f"{group}/{name}" not in LATER_OPTIONS or not self.is_users(group, name):
            return name
        alias = f"users_{name}"
        with hydra_errors_explained():
            ConfigStore.instance().store(alias, OmegaConf.load(self.option(group, name)), group)
        return alias


@cache
def _composed(configs: Configs, choices: Choices) -> DictConfig:
    words = configs.words(choices)
    with hydra_errors_explained(), warnings.catch_warnings(action="ignore"), configs.hydra() as hydra:
        try:
            config = hydra.compose_config(configs.command, words, RunMode.RUN, from_shell=False)
        except (HydraException, OmegaConfBaseException):
            raise
        except KeyError as error:
            raise HarnessError(f"hydra.job.env_copy names {error.args[0]}, which is not set. Set it.") from error
    # Hydra has copied the values into the config, which is shown and written to files.
    job = config.hydra.job
    for name in job.env_copy:
        if holds_secret(name, os.environ[name]):
            job.env_set[name] = f"${{oc.env:{name}}}"
    return config


@cache
def _tree(configs: Configs, choices: Choices) -> Tree:
    tree = cast(Tree, OmegaConf.to_container(configs.composed(choices)))
    del tree["hydra"]
    return tree
