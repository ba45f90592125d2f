"""A command's config files, and one job as Hydra composes it from them."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    GrammarParseError,
    InterpolationResolutionError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)
from pydantic import BaseModel, ValidationError

from harness.cli.arguments import quote, unquote
from harness.cli.presets import as_sweep, looks_like_a_sweep
from harness.core.errors import HarnessError, first_line, invalid_setting, setting_of, suggest
from harness.core.fields import flatten, without_interpolation
from harness.core.paths import CONF
from harness.core.source import DataSource
from harness.store.location import without_credentials

MODEL_GROUPS = ("framework", "dataset", "model", "recipe", "defence")


GROUPS = {"train": MODEL_GROUPS, "evaluate": (*MODEL_GROUPS, "attack", "experiment"), "gate": ("dataset",)}


# These describe a group's option. Changing one would leave a model under a name that belies it.
FIXED_PREFIXES = ("framework.", "dataset.", "model.name", "recipe.", "attack._target_")


DATA_KEYS = tuple(f"dataset.{key}" for key in DataSource.model_fields if key not in ("name", "domain"))


# Under these, users make up their own keys.
OPEN_PREFIXES = ("tags.", "where.", "attack.options.", "model.options.")


# A key that makes sense with one option only chooses it.
IMPLIED = {
    "dataset.path": ("dataset", "file"),
    "model.factory": ("model", "python"),
    "model.weights": ("model", "python"),
    "model.path": ("model", "file"),
}


# Users may have had files of these names before they were built in. Theirs still win.
LATER_OPTIONS = ("attack/cascade",)

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class Configs:
    """A command's config files, and those in the user's --config-dir."""

    command: str
    folder: Path | None = None

    def __post_init__(self) -> None:
        # Hydra would silently use the built-in one.
        if self.folder is None or self.folder == CONF:
            return
        for path in self.folder.glob("*/*.yaml"):
            option = f"{path.parent.name}/{path.stem}"
            if (CONF / f"{option}.yaml").exists() and option not in LATER_OPTIONS:
                raise HarnessError(
                    f"{path} is named like a built-in {path.parent.name}. Rename it; to build on the built-in one, "
                    f"begin it with: defaults: [{path.stem}, _self_]"
                )

    @property
    def groups(self) -> tuple[str, ...]:
        return GROUPS.get(self.command, ())

    def options(self, group: str) -> dict[str, Path]:
        folders = filter(None, (CONF, self.folder))
        files = {path.stem: path for folder in folders for path in (folder / group).glob("*.yaml")}
        return dict(sorted(files.items()))

    def option(self, group: str, name: str) -> Path:
        options = self.options(group)
        if name not in options:
            raise HarnessError(f"There is no {group} {name}. {suggest(name, options)}")
        return options[name]

    def choices(self, overrides: Mapping[str, str]) -> tuple[str, ...]:
        chosen = {group: unquote(overrides[group]) for group in self.groups if group in overrides}
        for group, name in chosen.items():
            if (group, name) != ("experiment", "null"):
                chosen[group] = self._name_for_hydra(group, name)
        # Hydra misses a preset's own `# @package _global_` after a comment or a byte order mark.
        keys = {"experiment": "experiment@_global_"}
        return tuple(f"{keys.get(group, group)}={name}" for group, name in chosen.items())

    def _name_for_hydra(self, group: str, name: str) -> str:
        """Hydra prefers a built-in file, so a user's of the same name is handed to it under another."""
        path = self.option(group, name)
        if f"{group}/{name}" not in LATER_OPTIONS or path.is_relative_to(CONF):
            return name
        alias = f"users_{name}"
        with hydra_errors_explained():
            ConfigStore.instance().store(alias, OmegaConf.load(path), group)
        return alias

    def resolve(self, overrides: Mapping[str, str], values: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Composing is slow, so jobs with the same options share it. Their values are then set as `++` would.

        `values` replace those of the files, by their dotted keys, and yield to the overrides.
        """
        config = copy.deepcopy(composed(self, self.choices(overrides)))
        words = [f"{key}={value}" for key, value in overrides.items() if key not in self.groups]
        with hydra_errors_explained():
            for key, value in (values or {}).items():
                OmegaConf.update(config, key, _literal(value), force_add=True)
            for override in OverridesParser.create().parse_overrides(words):
                OmegaConf.update(config, override.key_or_group, override.value(), merge=True, force_add=True)
            return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))

    def compose(self, overrides: tuple[str, ...], *, with_hydra: bool = False) -> DictConfig:
        with hydra_errors_explained(), warnings.catch_warnings(action="ignore"), self.hydra():
            return compose(self.command, [*overrides, *self.search_path], return_hydra_config=with_hydra)

    def hydra(self) -> initialize_config_dir:
        return initialize_config_dir(str(CONF), job_name=self.command, version_base="1.3")

    @property
    def search_path(self) -> list[str]:
        return [f"hydra.searchpath=[{quote(f'file://{self.folder}')}]"] if self.folder else []


@dataclass(frozen=True)
class Job:
    configs: Configs
    # One value per key, in Hydra's grammar.
    overrides: Mapping[str, str]
    config: dict[str, Any]
    # Whether attack.eps came with the attack, as in pgd@8/255.
    has_own_budget: bool = False
    # What was asked of the threat model, in settings that this job's attack does not have.
    threat: dict[str, Any] = field(default_factory=dict)
    # The sweep's hydra/launcher and hydra.launcher.* overrides.
    launcher: tuple[str, ...] = ()

    def settings(self, schema: type[Schema]) -> Schema:
        try:
            return schema.model_validate(self.config)
        except ValidationError as error:
            key, value = setting_of(error), error.errors()[0]["input"]
            from_a_preset = "experiment" in self.overrides and key in keys_of(self.configs, ())
            if from_a_preset and looks_like_a_sweep(value):
                advice = f"To sweep it in a preset, write: {as_sweep(key, value)}"
                raise HarnessError(f"{invalid_setting(error)} {advice}") from error
            raise invalid_setting(error) from error

    def with_defaults(self, options: Mapping[str, str], values: Mapping[str, Any]) -> "Job":
        """With these groups' options and these values, wherever the command has none of its own."""
        overrides = {**{group: quote(name) for group, name in options.items()}, **self.overrides}
        return replace(self, overrides=overrides, config=self.configs.resolve(overrides, values))

    def as_yaml(self) -> str:
        hidden = {
            key: without_credentials(self.config[key]) for key in ("store", "source", "target") if self.config.get(key)
        }
        return yaml.safe_dump(self.config | hidden, sort_keys=False, allow_unicode=True)


def _literal(value: Any) -> Any:
    """A value in which OmegaConf finds no interpolation."""
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return without_interpolation(value) if isinstance(value, str) else value


@cache
def composed(configs: Configs, choices: tuple[str, ...]) -> DictConfig:
    return configs.compose(choices)


@cache
def keys_of(configs: Configs, choices: tuple[str, ...]) -> frozenset[str]:
    config = cast(dict[str, Any], OmegaConf.to_container(composed(configs, choices)))
    open_keys = {
        prefix for prefix in OPEN_PREFIXES if OmegaConf.select(OmegaConf.create(config), prefix[:-1]) is not None
    }
    return frozenset({*flatten(config), *open_keys, *configs.groups})


def is_settable(key: str) -> bool:
    return key in DATA_KEYS or not key.startswith(FIXED_PREFIXES)


def is_known(key: str, available: frozenset[str]) -> bool:
    if any(key.startswith(prefix) or key == prefix[:-1] for prefix in OPEN_PREFIXES if prefix in available):
        return True
    return key in available and is_settable(key)


@contextmanager
def hydra_errors_explained() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise HarnessError(f"{error.full_key} needs a value. Add {error.full_key}=...; see --help.") from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise HarnessError(
            f"A config file is not valid YAML in UTF-8 ({' '.join(str(error).split())[:300]}). Fix it."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        interpolates = isinstance(error, InterpolationResolutionError | GrammarParseError)
        cause = without_credentials(first_line(error) if interpolates else " ".join(str(error).split()))[:300]
        fix = "Write \\${ for a literal ${." if interpolates else "Fix that setting or file."
        raise HarnessError(f"The settings cannot be composed ({cause}). {fix}") from error
