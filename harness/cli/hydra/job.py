"""One job's settings: those that Hydra composed from the files, with the job's overrides applied."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel, ValidationError

from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.files import Choices, Configs
from harness.cli.hydra.overrides import quote, value_of
from harness.cli.hydra.presets import as_sweep, looks_like_a_sweep
from harness.cli.hydra.trees import (
    NeedsOmegaConf,
    Tree,
    keys_of,
    literal,
    referenced_sections,
    value_at,
    with_references_followed,
    with_value,
)
from harness.core.errors import HarnessError, invalid_setting, setting_of
from harness.store.location import without_credentials
from harness.store.secret_settings import require_no_secrets

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class Job:
    configs: Configs
    # One value per key, in Hydra's grammar.
    overrides: Mapping[str, str]
    # These replace the files' values, by their dotted keys, and yield to the overrides.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # The keys that `~` has taken out of the preset and the user's files.
    deleted: tuple[str, ...] = ()
    # The keys that came within the attack's word, as attack.eps does in pgd@8/255.
    inline: frozenset[str] = frozenset()
    # What was asked of the threat model, in settings that this job's attack does not have.
    threat: dict[str, Any] = field(default_factory=dict)
    # The start of the model's default name, where a glob found its file.
    stem: str | None = None

    @cached_property
    def choices(self) -> Choices:
        return self.configs.choices(self.overrides)

    @cached_property
    def config(self) -> Tree:
        """The resolved settings, without the top-level keys that users add only for interpolations to refer to."""
        tree = self._unresolved()
        config = self._resolved(tree)
        if others := referenced_sections(tree) - set(self.configs.groups):
            for key in others - self.configs.tree(()).keys():
                config.pop(key, None)
        require_no_secrets(tree | config)
        return config

    @property
    def shown_config(self) -> Tree:
        hidden = (key for key in ("store", "source", "target") if self.config.get(key))
        return self.config | {key: without_credentials(str(self.config[key])) for key in hidden}

    def settings(self, schema: type[Schema]) -> Schema:
        try:
            return schema.model_validate(self.config)
        except ValidationError as error:
            key, value = setting_of(error), error.errors()[0]["input"]
            from_a_preset = "experiment" in self.overrides and key in keys_of(self.configs.tree(()))
            if from_a_preset and looks_like_a_sweep(value):
                advice = f"To sweep it in a preset, write: {as_sweep(key, value)}"
                raise HarnessError(f"{invalid_setting(error)} {advice}") from error
            raise invalid_setting(error) from error

    def with_defaults(self, options: Mapping[str, str], values: Mapping[str, Any]) -> "Job":
        """Return the job with these groups' options and these values, wherever the command has none of its own."""
        overrides = {**{group: quote(name) for group, name in options.items()}, **self.overrides}
        return replace(self, overrides=overrides, defaults={**self.defaults, **values})

    def settings_of_option(self, group: str, name: str) -> Tree:
        """Return the group's keys as that option alone sets them. Its interpolations see the job's other settings."""
        section = {group: self.configs.tree(((group, name),))[group]}
        resolved = self._resolved(self._unresolved() | section)[group]
        require_no_secrets({group: resolved})
        return cast(Tree, resolved)

    def with_hydra(self, composed: DictConfig) -> DictConfig:
        """The config as Hydra hands it to a plugin: the job's settings, and Hydra's own from `composed`."""
        config = copy.deepcopy(composed)
        OmegaConf.set_struct(config, False)
        config.hydra.runtime.choices.update(dict(self.choices))
        for key, value in self.shown_config.items():
            config[key] = literal(value)
        # Hydra's settings may refer to keys that were added for that alone.
        for key, value in self._unresolved().items():
            if key not in self.config:
                config[key] = value
        words = [without_credentials(f"{key}={_plain(value)}") for key, value in self.overrides.items()]
        config.hydra.overrides.task = literal(words)
        spelling = config.hydra.job.config.override_dirname
        named = (word for word in sorted(words) if word.partition("=")[0] not in spelling.exclude_keys)
        dirname = spelling.item_sep.join(word.replace("=", spelling.kv_sep, 1) for word in named)
        config.hydra.job.override_dirname = literal(dirname)
        return config

    def _unresolved(self) -> Tree:
        tree = self.configs.tree(self.choices)
        for key in self.deleted:
            # An attack's code has the defaults of its settings.
            built_in = {} if key.startswith("attack.") else self.configs.tree(self.configs.built_in(self.choices))
            tree = with_value(tree, key, value_at(built_in, key))
        for key, value in self.defaults.items():
            tree = with_value(tree, key, literal(value))
        with hydra_errors_explained():
            for key, text in self.overrides.items():
                if key not in self.configs.groups:
                    tree = with_value(tree, key, value_of(text))
        return tree

    def _resolved(self, tree: Tree) -> Tree:
        try:
            return with_references_followed(tree)
        except NeedsOmegaConf:
            pass
        previous = HydraConfig.instance().cfg
        try:
            with hydra_errors_explained():
                if "${hydra:" in repr(tree):
                    HydraConfig.instance().set_config(copy.deepcopy(self.configs.composed(self.choices)))
                config = OmegaConf.create(tree)
                # So that ${now:...} is one time for all the jobs of a command.
                OmegaConf.copy_cache(self.configs.interpolated, config)
                resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
                OmegaConf.copy_cache(config, self.configs.interpolated)
                return cast(Tree, resolved)
        finally:
            HydraConfig.instance().cfg = previous


def _plain(text: str) -> str:
    """Take off the quotes that nobody typed."""
    inner = text[1:-1]
    return inner if text == quote(inner) and not set(inner) & set(",'\" ") else text
