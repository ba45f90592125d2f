"""Expand a command line into jobs, and have Hydra compose every one before any of them runs."""

import copy
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from hydra import compose, initialize_config_dir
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

from harness.cli.arguments import MAX_JOBS, Arguments, Override, parse_override, quote, unquote
from harness.cli.presets import as_sweep, included_presets, looks_like_a_sweep, read_preset
from harness.core.errors import HarnessError, first_line, invalid_setting, setting_of, suggest
from harness.core.fields import flatten, leaves, spell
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
THREAT_KEYS = tuple(f"attack.{key}" for key in ("norm", "targeted", "access", "noise", "decimals", "top_k"))
# A key that makes sense with one option only chooses it.
IMPLIED = {
    "dataset.path": ("dataset", "file"),
    "model.factory": ("model", "python"),
    "model.weights": ("model", "python"),
    "model.path": ("model", "file"),
}

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class Configs:
    """A command's config files, and those in the user's --config-dir."""

    command: str
    folder: Path | None = None

    def __post_init__(self) -> None:
        # Hydra would silently use the built-in one.
        for path in self.folder.glob("*/*.yaml") if self.folder and self.folder != CONF else ():
            if (CONF / path.parent.name / path.name).exists():
                raise HarnessError(
                    f"{path} is named like a built-in {path.parent.name}. Rename it; to build on the built-in one, "
                    f"begin it with: defaults: [{path.stem}, _self_]"
                )

    @property
    def groups(self) -> tuple[str, ...]:
        return GROUPS.get(self.command, ())

    def options(self, group: str) -> dict[str, Path]:
        folders = filter(None, (self.folder, CONF))
        return dict(sorted((path.stem, path) for folder in folders for path in (folder / group).glob("*.yaml")))

    def option(self, group: str, name: str) -> Path:
        if name not in (options := self.options(group)):
            raise HarnessError(f"There is no {group} {name}. {suggest(name, options)}")
        return options[name]

    def choices(self, overrides: Mapping[str, str]) -> tuple[str, ...]:
        chosen = {group: unquote(overrides[group]) for group in self.groups if group in overrides}
        for group, name in chosen.items():
            if (group, name) != ("experiment", "null"):
                self.option(group, name)
        # Hydra misses a preset's own `# @package _global_` after a comment or a byte order mark.
        return tuple(f"{group}{'@_global_' * (group == 'experiment')}={name}" for group, name in chosen.items())

    def resolve(self, overrides: Mapping[str, str]) -> dict[str, Any]:
        """Composing is slow, so jobs with the same options share it. Their values are then set as `++` would."""
        config = copy.deepcopy(_composed(self, self.choices(overrides)))
        words = [f"{key}={value}" for key, value in overrides.items() if key not in self.groups]
        with _explained():
            for each in OverridesParser.create().parse_overrides(words):
                OmegaConf.update(config, each.key_or_group, each.value(), merge=True, force_add=True)
            return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))

    def compose(self, overrides: tuple[str, ...], *, with_hydra: bool = False) -> DictConfig:
        with _explained(), warnings.catch_warnings(action="ignore"), self.hydra():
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
    # What was asked of the threat model, in keys that this job's attack does not have.
    unmet: Mapping[str, str] = field(default_factory=dict)
    # The sweep's hydra/launcher and hydra.launcher.* overrides.
    launcher: tuple[str, ...] = ()

    def settings(self, schema: type[Schema]) -> Schema:
        try:
            return schema.model_validate(self.config)
        except ValidationError as error:
            key, value = setting_of(error), error.errors()[0]["input"]
            from_a_preset = "experiment" in self.overrides and key in _keys(self.configs, ())
            if from_a_preset and looks_like_a_sweep(value):
                advice = f"To sweep it in a preset, write: {as_sweep(key, value)}"
                raise HarnessError(f"{invalid_setting(error)} {advice}") from error
            raise invalid_setting(error) from error

    def with_defaults(self, defaults: Mapping[str, str]) -> "Job":
        overrides = {**defaults, **self.overrides}
        return replace(self, overrides=overrides, config=self.configs.resolve(overrides))

    def with_text(self, key: str, text: str) -> "Job":
        """For a key that no other depends on, which saves composing again."""
        config, (*parents, leaf) = copy.deepcopy(self.config), key.split(".")
        reduce(dict.__getitem__, parents, config)[leaf] = text
        return replace(self, overrides={**self.overrides, key: quote(text.replace("${", "\\${"))}, config=config)

    def as_yaml(self) -> str:
        hidden = {
            key: without_credentials(self.config[key]) for key in ("store", "source", "target") if self.config.get(key)
        }
        return yaml.safe_dump(self.config | hidden, sort_keys=False, allow_unicode=True)


def compose_sweep(command: str, arguments: Arguments) -> list[Job]:
    """A key that only some of the swept options have, such as attack.steps, goes to those."""
    configs = Configs(command, arguments.config_dir)
    typed = {each.key: each for each in arguments.overrides if not each.key.startswith(("hydra.", "hydra/"))}
    for key, (group, option) in IMPLIED.items():
        if key in typed and group in configs.groups:
            typed.setdefault(group, Override(group, (option,)))
    launcher = _launcher_overrides(command, arguments)
    jobs: dict[str, Job] = {}
    used: set[str] = set()
    known: set[str] = set(configs.groups)
    asked = set(typed)
    presets = _presets(configs, typed)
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
            available = _keys(configs, configs.choices(overrides))
            applicable = {key: value for key, value in overrides.items() if _is_known(key, available)}
            known |= available
            used |= applicable.keys() | ({"attack.eps"} if has_own_budget else set())
            unmet = {key: overrides[key] for key in THREAT_KEYS if key in overrides.keys() - applicable.keys()}
            job = Job(configs, applicable, configs.resolve(applicable), has_own_budget, unmet, launcher)
            jobs.setdefault(repr((job.config, job.unmet)), job)
    # Every attack has a norm and is targeted or not, so these two are checked by their values.
    checked_later = set(THREAT_KEYS[:2]) if "attack" in known else set()
    for key in asked - used - checked_later:
        if key in known:
            raise HarnessError(f"{key} cannot be changed. Set train.*, protocol.* or attack.eps instead.")
        raise HarnessError(f"There is no setting {key} here. {suggest(key, filter(_is_settable, known))}")
    return list(jobs.values())


def single(sweep: list[Job]) -> Job:
    if len(sweep) > 1:
        raise HarnessError(f"harness {sweep[0].configs.command} does not sweep. Run it once for each value.")
    return sweep[0]


def help_text(command: str, arguments: Arguments) -> str:
    configs = Configs(command, arguments.config_dir)
    choices = "".join(f"  {group}={'|'.join(configs.options(group))}\n" for group in configs.groups)
    keys = _documented_keys(CONF / f"{command}.yaml")
    chosen = {"attack": "fgsm"} | {each.key: unquote(each.values[0]) for each in arguments.overrides}
    for group in ("dataset", "model", "attack"):
        if group in configs.groups and group in chosen:
            lines = "".join(_documented_keys(configs.option(group, chosen[group]))).splitlines(keepends=True)
            shown = (line for line in lines if line.strip() and _is_settable(f"{group}.{line.partition(':')[0]}"))
            keys.append(f"{group}:  # of {group}={chosen[group]}\n" + "".join(f"  {line}" for line in shown))
    sweeps = "[-m] " * ("model" in configs.groups)
    usage = f"Usage: harness {command} {sweeps}[key=value ...] [--config-dir DIR] [--cfg job]\n\n"
    more = "Add one to --help, as in model=file, to see its keys.\n"
    return usage + (f"Choices:\n{choices}{more}\n" if choices else "") + "Keys and their defaults:\n\n" + "".join(keys)


def _require_few_enough_jobs(grids: list[dict[str, Override]]) -> None:
    jobs = sum(math.prod(len(axis.values) for axis in axes.values()) for axes in grids)
    if jobs > MAX_JOBS:
        swept = dict.fromkeys(key for axes in grids for key, axis in axes.items() if len(axis.values) > 1)
        raise HarnessError(
            f"Sweeping {', '.join(swept)} makes {jobs:,} jobs, beyond the limit of {MAX_JOBS:,} in a sweep. "
            "Split it into several commands."
        )


def _documented_keys(path: Path) -> list[str]:
    """The text of a config file and of the top-level ones that it includes, since their comments are the reference."""
    text = path.read_text(encoding="utf-8")
    included = [
        each.strip("/").partition("@") for each in yaml.safe_load(text).get("defaults", []) if isinstance(each, str)
    ]
    keys = [re.sub(r"defaults:\n(  - .*\n)+\n", "", text)]
    for name, _, package in included:
        if (CONF / f"{name}.yaml").exists():
            inner = "".join(_documented_keys(CONF / f"{name}.yaml"))
            keys.append(inner if package in ("", "_here_") else f"{package}:\n{textwrap.indent(inner, '  ')}")
    return keys


def _launcher_overrides(command: str, arguments: Arguments) -> tuple[str, ...]:
    """Jobs run in the current folder and write no Hydra output, so the rest of hydra.* changes nothing."""
    words = []
    for override in arguments.overrides:
        key, value = override.key, ",".join(override.values)
        if key.startswith(("hydra/launcher", "hydra.launcher.")) and value != "basic":
            if "model" not in GROUPS.get(command, ()):
                raise HarnessError(f"harness {command} runs no sweep. Leave {key} out.")
            words.append(f"{'++' * ('additional_parameters.' in key)}{key}={value}")
        elif key.startswith("hydra/") and value not in ("basic", "disabled", "none"):
            raise HarnessError(f"{key} is not supported. Leave it out.")
    return tuple(words)


def _presets(configs: Configs, axes: Mapping[str, Override], within: tuple[str, ...] = ()) -> list[dict[str, Override]]:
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
        own = _own_sweep(configs, choices, chosen=axes.keys())
        if "experiment" not in own:
            presets.append({"experiment": Override("experiment", (name,)), **own})
        elif _composed(configs, choices) != _composed(configs, ()):
            raise HarnessError(
                f"The experiment {name} has parts, which would not see its other settings. "
                "Move those into its hydra.sweeper.params."
            )
        else:
            presets += [own | part for part in _presets(configs, own, (*within, name))]
    return presets


def _check_preset(configs: Configs, name: str, within: tuple[str, ...] = ()) -> None:
    """A user's preset, and those that it builds on."""
    path = configs.options("experiment").get(name)
    if path is None or path.is_relative_to(CONF):
        return
    if name in within:
        raise HarnessError(f"The experiment {name} builds on itself. Take it out of the defaults of {within[-1]}.")
    options = {group: configs.options(group) for group in configs.groups}
    sections = [str(key) for key, value in _composed(configs, ()).items_ex(resolve=False) if OmegaConf.is_dict(value)]
    with _explained():
        preset = read_preset(path, options, sections)
    for included in included_presets(preset):
        _check_preset(configs, included, (*within, name))


def _own_sweep(configs: Configs, choices: tuple[str, ...], chosen: Collection[str]) -> dict[str, Override]:
    """The preset's hydra.sweeper.params, and the options that its keys imply for groups that are not `chosen`."""
    config = configs.compose(choices, with_hydra=True)
    with _explained():
        params = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweeper, resolve=True))["params"] or {}
    own = {}
    for key, values in leaves(params).items():
        if key in configs.groups and isinstance(values, list):
            values = ",".join(map(spell, values))
        own[key] = parse_override(f"{key}={values}", multirun=True)
    settings = leaves(cast(dict[str, Any], OmegaConf.to_container(config)))
    for key, (group, option) in IMPLIED.items():
        is_default = group not in chosen and settings[f"{group}.name"] == _composed(configs, ())[group].name
        if is_default and (key in own or settings.get(key)):
            own.setdefault(group, Override(group, (option,)))
    return own


def _split_budget(overrides: dict[str, str], *, typed_budget: bool, typed: bool) -> bool:
    """Turn attack=pgd@8/255 into attack=pgd attack.eps=8/255. What the user typed beats a preset."""
    if "attack" not in overrides:
        return False
    overrides["attack"], at, budget = unquote(overrides["attack"]).partition("@")
    if not at or (typed_budget and not typed):
        return False
    overrides["attack.eps"] = quote(budget)
    return True


@cache
def _composed(configs: Configs, choices: tuple[str, ...]) -> DictConfig:
    return configs.compose(choices)


@cache
def _keys(configs: Configs, choices: tuple[str, ...]) -> frozenset[str]:
    config = cast(dict[str, Any], OmegaConf.to_container(_composed(configs, choices)))
    open_keys = {
        prefix for prefix in OPEN_PREFIXES if OmegaConf.select(OmegaConf.create(config), prefix[:-1]) is not None
    }
    return frozenset({*flatten(config), *open_keys, *configs.groups})


def _is_settable(key: str) -> bool:
    return key in DATA_KEYS or not key.startswith(FIXED_PREFIXES)


def _is_known(key: str, available: frozenset[str]) -> bool:
    if any(key.startswith(prefix) or key == prefix[:-1] for prefix in OPEN_PREFIXES if prefix in available):
        return True
    return key in available and _is_settable(key)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise HarnessError(f"{error.full_key} needs a value. Add {error.full_key}=...; see --help.") from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise HarnessError(
            f"A config file is not valid YAML in UTF-8 ({' '.join(str(error).split())[:300]}). Mend it."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        interpolates = isinstance(error, InterpolationResolutionError | GrammarParseError)
        cause = without_credentials(first_line(error) if interpolates else " ".join(str(error).split()))[:300]
        fix = "Write \\${ for a literal ${." if interpolates else "Mend that setting or file."
        raise HarnessError(f"The settings cannot be composed ({cause}). {fix}") from error
