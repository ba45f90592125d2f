"""A command's config files, as Hydra composes them for a choice of options."""

import os
import re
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
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.overrides import quote, unquote
from harness.cli.hydra.trees import Tree
from harness.core.attack_word import AttackWord
from harness.core.errors import HarnessError, suggest
from harness.core.paths import CONF
from harness.core.redaction import holds_secret
from harness.protocol.registry import with_defaults

MODEL_GROUPS = ("framework", "dataset", "model", "recipe", "defence")
GROUPS = {
    "train": MODEL_GROUPS,
    "evaluate": (*MODEL_GROUPS, "attack", "experiment"),
    "gate": ("dataset",),
    "audit": ("dataset",),
}
# Hydra would prefer a built-in file to a user's of the same name, so it gets the user's with this in front.
ALIAS = "users_"
# Each chosen group with its option.
Choices = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Configs:
    """A command's config files, and those in the user's --config-dir.

    A user's file wins over a built-in one of its name. Only within a `defaults` list does the bare name still mean the
    built-in file, so that the user's can build on it.
    """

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
        """Return the choices without the preset, and without the user's options."""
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
        """Return the config for these choices, with Hydra's own settings. Callers must not change it."""
        return _composed(self, choices)

    def words(self, choices: Choices) -> list[str]:
        """The overrides by which Hydra makes these choices."""
        # Hydra misses a preset's own `# @package _global_` after a comment or a byte order mark.
        keys = {"experiment": "experiment@_global_"}
        words = [f"{keys.get(group, group)}={quote(self._name_for_hydra(group, name))}" for group, name in choices]
        for key, equals, value in (word.partition("=") for word in self.hydra_overrides):
            words.append(key + equals + self._name_for_hydra(key, value))
        if self.folder:
            words.append(f"hydra.searchpath=[{quote(f'file://{self.folder}')}]")
        if self._shadowing:
            # A default or a preset may choose such an option too.
            chosen = _compose(self, words).hydra.runtime.choices.items()
            words += [f"{each[0]}={self._name_for_hydra(*each)}" for each in chosen if each in self._shadowing]
        return words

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

    @cached_property
    def _shadowing(self) -> dict[tuple[str, str], Path]:
        """The user's files that have the group and name of a built-in one."""
        if self.folder is None or self.folder == CONF:
            return {}
        places = (path.relative_to(CONF) for path in CONF.glob("*/**/*.yaml"))
        files = {(place.parent.as_posix(), place.stem): self.folder / place for place in places}
        return {option: path for option, path in files.items() if path.exists()}

    def _name_for_hydra(self, group: str, name: str) -> str:
        if (group, name) not in self._shadowing:
            return name
        path = self._shadowing[group, name]
        with hydra_errors_explained():
            header = re.match(r"#\s*@package\s+(\S+)", path.read_text(encoding="utf-8-sig"))
            ConfigStore.instance().store(ALIAS + name, OmegaConf.load(path), group, header[1] if header else None)
        return ALIAS + name


def _compose(configs: Configs, words: list[str]) -> DictConfig:
    with hydra_errors_explained(), warnings.catch_warnings(action="ignore"), configs.hydra() as hydra:
        try:
            return hydra.compose_config(configs.command, words, RunMode.RUN, from_shell=False)
        except (HydraException, OmegaConfBaseException):
            raise
        except KeyError as error:
            raise HarnessError(f"hydra.job.env_copy names {error.args[0]}, which is not set. Set it.") from error


@cache
def _composed(configs: Configs, choices: Choices) -> DictConfig:
    config = _compose(configs, configs.words(choices))
    chosen = config.hydra.runtime.choices
    chosen.update({group: name for group, name in configs._shadowing if chosen.get(group) == ALIAS + name})
    if "attack" in configs.groups and OmegaConf.is_dict(
        OmegaConf.select(config, "attack", throw_on_resolution_failure=False)
    ):
        # The defaults of a built-in attack are in its class, and its file only names that.
        with open_dict(config):
            config.attack = with_defaults(cast(Tree, OmegaConf.to_container(config.attack)))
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
