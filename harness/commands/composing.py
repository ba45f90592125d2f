"""Expand a command line into jobs, and have Hydra compose every one before any of them runs."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import BaseModel, ValidationError

import harness
from harness.commands.arguments import Arguments, Override, parse_override, quote, unquote
from harness.errors import HarnessError, first_line, invalid_setting, suggest
from harness.fields import flatten
from harness.store.location import without_credentials

_PACKAGE = Path(harness.__file__).parent
# Inside the package in a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = {
    "train": ("framework", "dataset", "model", "recipe", "defence"),
    "evaluate": ("framework", "dataset", "model", "recipe", "defence", "attack", "experiment"),
}
# These describe a group's option. Changing one would leave a model under a name that belies it.
FIXED_PREFIXES = ("framework.", "dataset.", "model.", "recipe.", "attack._target_")
# Under these, users make up their own keys.
OPEN_PREFIXES = ("tags.", "where.", "attack.options.")
THREAT_KEYS = tuple(f"attack.{key}" for key in ("norm", "targeted", "access", "noise", "decimals", "top_k"))

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class Job:
    command: str
    # One value per key, in Hydra's grammar.
    overrides: Mapping[str, str]
    config: dict[str, Any]
    # Whether attack.eps came with the attack, as in pgd@8/255.
    has_own_budget: bool
    # What was asked of the threat model, in keys that this job's attack does not have.
    unmet: Mapping[str, str]

    def settings(self, schema: type[Schema]) -> Schema:
        try:
            return schema(**self.config)
        except ValidationError as error:
            raise invalid_setting(error) from error

    def with_defaults(self, defaults: Mapping[str, str]) -> "Job":
        overrides = {**defaults, **self.overrides}
        return replace(self, overrides=overrides, config=_resolve(self.command, overrides))

    def as_yaml(self) -> str:
        store = self.config["store"] and without_credentials(self.config["store"])
        return yaml.safe_dump({**self.config, "store": store}, sort_keys=False, allow_unicode=True)


def compose_sweep(command: str, arguments: Arguments) -> list[Job]:
    """A key that only some of the swept attacks have, such as attack.steps, goes to those."""
    typed = {override.key: override for override in arguments.overrides if not _is_for_hydra(override)}
    jobs: list[Job] = []
    used: set[str] = set()
    known: set[str] = set(GROUPS.get(command, ()))
    for preset in _presets(command, typed):
        axes = preset | {key: override for key, override in typed.items() if key != "experiment"}
        # Attacks vary fastest, so that an interrupted sweep leaves whole models behind.
        keys = sorted(axes, key=lambda key: key.startswith("attack"))
        for values in itertools.product(*(axes[key].values for key in keys)):
            overrides = dict(zip(keys, values, strict=True))
            has_own_budget = _split_budget(overrides, typed_budget="attack.eps" in typed, typed="attack" in typed)
            available = _keys(command, _group_choices(command, overrides))
            applicable = {key: value for key, value in overrides.items() if _is_known(key, available)}
            known |= available
            used |= applicable.keys() | ({"attack.eps"} if has_own_budget else set())
            unmet = {key: overrides[key] for key in THREAT_KEYS if key in overrides.keys() - applicable.keys()}
            job = Job(command, applicable, _resolve(command, applicable), has_own_budget, unmet)
            if not any((job.config, job.unmet) == (other.config, other.unmet) for other in jobs):
                jobs.append(job)
    # Every attack has a norm and is targeted or not, so these two are checked by their values.
    checked_later = set(THREAT_KEYS[:2]) if "attack" in known else set()
    for key in typed.keys() - used - checked_later:
        settable = (each for each in known if not each.startswith(FIXED_PREFIXES))
        if key in known:
            raise HarnessError(f"{key} cannot be changed. Set train.*, protocol.* or attack.eps instead.")
        raise HarnessError(f"There is no setting {key} here. {suggest(key, settable)}")
    return jobs


def single(sweep: list[Job]) -> Job:
    if len(sweep) > 1:
        raise HarnessError(f"harness {sweep[0].command} does not sweep. Run it once for each value.")
    return sweep[0]


def help_text(command: str, arguments: Arguments) -> str:
    groups = GROUPS.get(command, ())
    choices = "".join(f"  {group}={'|'.join(_options(group))}\n" for group in groups)
    keys = _documented_keys(command)
    if "attack" in groups:
        chosen = next((unquote(each.values[0]) for each in arguments.overrides if each.key == "attack"), "fgsm")
        _require_option("attack", chosen)
        lines = (CONF / "attack" / f"{chosen}.yaml").read_text("utf-8").splitlines(keepends=True)
        keys.append(f"attack:  # of attack={chosen}\n" + "".join(f"  {line}" for line in lines[1:]))
    usage = f"Usage: harness {command} {'[-m] ' * bool(groups)}[key=value ...] [--cfg job]\n\n"
    return usage + (f"Choices:\n{choices}\n" if groups else "") + "Keys and their defaults:\n\n" + "".join(keys)


def _documented_keys(name: str) -> list[str]:
    """The text of a config file and of those it includes, since their comments are the reference."""
    text = (CONF / f"{name}.yaml").read_text(encoding="utf-8")
    included = (each for each in yaml.safe_load(text).get("defaults", []) if isinstance(each, str))
    own = re.sub(r"defaults:\n(  - .*\n)+\n", "", text)
    return [own, *(keys for each in included if each != "_self_" for keys in _documented_keys(each))]


def _is_for_hydra(override: Override) -> bool:
    """Jobs run in this process and this folder and write no Hydra output, so hydra.* changes nothing."""
    if override.key.startswith("hydra/") and override.values not in (("basic",), ("disabled",), ("none",)):
        raise HarnessError(f"{override.key} is not supported: jobs run one after another. Leave it out.")
    return override.key.startswith(("hydra.", "hydra/"))


def _presets(command: str, typed: Mapping[str, Override]) -> list[dict[str, Override]]:
    """Each chosen experiment with its own sweep, which Hydra drops when experiments are swept."""
    if "experiment" not in typed or "experiment" not in GROUPS.get(command, ()):
        return [{}]
    presets = []
    for name in typed["experiment"].values:
        preset = {"experiment": Override("experiment", (name,))}
        config = _compose(command, _group_choices(command, {"experiment": name}), with_hydra=True)
        for key, values in (config.hydra.sweeper.params or {}).items():
            preset[key] = parse_override(f"{key}={values}", multirun=True)
        presets.append(preset)
    return presets


def _split_budget(overrides: dict[str, str], *, typed_budget: bool, typed: bool) -> bool:
    """Turn attack=pgd@8/255 into attack=pgd attack.eps=8/255. What the user typed beats a preset."""
    if "attack" not in overrides:
        return False
    overrides["attack"], at, budget = unquote(overrides["attack"]).partition("@")
    if not at or (typed_budget and not typed):
        return False
    overrides["attack.eps"] = quote(budget)
    return True


def _group_choices(command: str, overrides: Mapping[str, str]) -> tuple[str, ...]:
    chosen = {group: unquote(overrides[group]) for group in GROUPS.get(command, ()) if group in overrides}
    for group, option in chosen.items():
        if (group, option) != ("experiment", "null"):
            _require_option(group, option)
    return tuple(f"{group}={option}" for group, option in chosen.items())


def _require_option(group: str, option: str) -> None:
    if option not in _options(group):
        raise HarnessError(f"There is no {group} {option}. {suggest(option, _options(group))}")


def _options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


@cache
def _keys(command: str, choices: tuple[str, ...]) -> frozenset[str]:
    config = cast(dict[str, Any], OmegaConf.to_container(_compose(command, choices)))
    open_keys = {
        prefix for prefix in OPEN_PREFIXES if OmegaConf.select(OmegaConf.create(config), prefix[:-1]) is not None
    }
    return frozenset({*flatten(config), *open_keys, *GROUPS.get(command, ())})


def _is_known(key: str, available: frozenset[str]) -> bool:
    if any(key.startswith(prefix) or key == prefix[:-1] for prefix in OPEN_PREFIXES if prefix in available):
        return True
    return key in available and not key.startswith(FIXED_PREFIXES)


def _resolve(command: str, overrides: Mapping[str, str]) -> dict[str, Any]:
    groups = GROUPS.get(command, ())
    # `++` sets a key whether or not it exists; which keys may be set is decided above.
    values = tuple(f"++{key}={value}" for key, value in overrides.items() if key not in groups)
    try:
        config = _compose(command, _group_choices(command, overrides) + values)
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise HarnessError(f"{error.full_key} needs a value. Add {error.full_key}=...; see --help.") from error
    except (HydraException, OmegaConfBaseException) as error:
        cause = without_credentials(first_line(error))
        raise HarnessError(f"The settings cannot be composed ({cause}). Write \\${{ for a literal ${{.") from error


def _compose(command: str, overrides: tuple[str, ...], *, with_hydra: bool = False) -> DictConfig:
    with initialize_config_dir(str(CONF), job_name=command, version_base="1.3"):
        return compose(command, list(overrides), return_hydra_config=with_hydra)
