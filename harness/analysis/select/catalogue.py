"""What a store holds, and which of its models a command is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self

from pydantic import field_validator

from harness.analysis.select.gaps import name_list
from harness.core.errors import HarnessError, suggest
from harness.core.fields import Settings, leaves, same_value
from harness.core.outcomes import Outcomes
from harness.core.roles import Role
from harness.store.base import Store
from harness.store.records.evaluations import Evaluation, find_evaluations, load_outcomes, usable
from harness.store.records.models import StoredModel, all_models, models_matching


@dataclass(frozen=True)
class Catalogue:
    """Every finished model and evaluation of a store, without their artifacts."""

    store: Store
    models: list[StoredModel]
    evaluations: list[Evaluation]
    _loaded: dict[tuple[str, ...], Outcomes] = field(default_factory=dict)
    _usable: dict[str, list[Evaluation]] = field(default_factory=dict)

    @classmethod
    def of(cls, store: Store) -> Self:
        store.require()
        store.name_runs_without_kind()
        models = all_models(store)
        if not models:
            raise HarnessError(f"The store {store.location} holds no model yet. Run: harness evaluate")
        return cls(store, models, find_evaluations(store))

    def evaluations_of(self, model: StoredModel) -> list[Evaluation]:
        """The model's evaluations that still have their outcomes."""
        if model.hash not in self._usable:
            self._usable[model.hash] = usable(self.store, self.records_of(model))
        return self._usable[model.hash]

    def records_of(self, model: StoredModel) -> list[Evaluation]:
        """All the model's evaluations, with those whose files are damaged, which still tell what was run."""
        return self._by_model.get(model.hash, [])

    def damaged_runs(self, model: StoredModel) -> list[str]:
        """The titles of the model's runs that cannot be read."""
        whole = {run.run_id for run in self.evaluations_of(model)}
        titles = [run.title for run in self.records_of(model) if run.run_id not in whole]
        for run_id in self.store.damage.unreadable_with("harness.model_hash", model.hash):
            titles.append(self.store.damage.unreadable[run_id].get("attack", "an attack"))
        return list(dict.fromkeys(titles))

    def outcomes(self, runs: Sequence[Evaluation]) -> Outcomes:
        """The outcomes of runs that share a key. Each set is read once."""
        ids = tuple(run.run_id for run in runs)
        if ids not in self._loaded:
            self._loaded[ids] = load_outcomes(self.store, runs)
        return self._loaded[ids]

    def runs_by_attack(self, model: StoredModel, role: Role, seed: int, data_hash: str) -> dict[str, list[Evaluation]]:
        """The model's runs of this role on these samples, by the key of their settings."""
        grouped: dict[str, list[Evaluation]] = {}
        for run in self.evaluations_of(model):
            if (run.attack.role, run.protocol.seed, run.data_hash) == (role, seed, data_hash):
                grouped.setdefault(run.attack.key, []).append(run)
        return grouped

    def matching(self, pattern: str) -> list[StoredModel]:
        return models_matching(pattern, self.models, self.evaluations)

    def one_model(self, pattern: str) -> StoredModel:
        found = self.matching(pattern)
        if len(found) > 1:
            raise HarnessError(f"{pattern} matches several models ({name_list(found)}). Name one.")
        return found[0]

    def select(
        self, patterns: Sequence[str], exclude: Sequence[str], where: Mapping[str, Sequence[str]]
    ) -> list[StoredModel]:
        """The models that match, by name. Without `patterns`, every model that `exclude` and `where` allow."""
        chosen = {model for pattern in patterns for model in self.matching(pattern)} or set(self.models)
        chosen -= {model for pattern in exclude for model in self.matching(pattern)}
        if not chosen:
            raise HarnessError("exclude removes every chosen model. Exclude fewer.")
        for typed_key, allowed in where.items():
            key = setting_key(typed_key, self.models)
            values = {model: model.settings[key] for model in chosen if key in model.settings}
            chosen = {model for model, value in values.items() if _is_allowed(key, value, allowed)}
            if not chosen:
                typed = ",".join(allowed)
                raise HarnessError(f"No chosen model has {key}={typed}. {suggest(typed, values.values())}")
        return sorted(chosen, key=lambda model: model.name)

    @cached_property
    def _by_model(self) -> dict[str, list[Evaluation]]:
        grouped: dict[str, list[Evaluation]] = {}
        for evaluation in self.evaluations:
            grouped.setdefault(evaluation.model_hash, []).append(evaluation)
        return grouped


class Selection(Settings):
    """The settings that choose models."""

    models: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    where: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("where", mode="before")
    @classmethod
    def _dotted_keys(cls, where: Any) -> Any:
        return leaves(where) if isinstance(where, dict) else where

    def chosen_from(self, catalogue: Catalogue) -> list[StoredModel]:
        return catalogue.select(self.models, self.exclude, self.where)


def setting_key(typed: str, models: Sequence[StoredModel]) -> str:
    """The full key of a setting or tag; `epochs` and `team` stand for `train.epochs` and `tags.team`."""
    keys = {key for model in models for key in model.settings}
    for key in (typed, f"train.{typed}", f"tags.{typed}"):
        if key in keys:
            return key
    if typed.startswith(("attack", "protocol")):
        raise HarnessError(
            f"{typed} describes a run, not a model. Choose runs with protocol.seed=N, or with the "
            "attack's settings and budget, as in attacks=[NAME:KEY=VALUE@BUDGET]."
        )
    raise HarnessError(f"No model has a setting or tag {typed}. {suggest(typed, keys)}")


def _is_allowed(key: str, value: str, patterns: Sequence[str]) -> bool:
    # Tags and versions are text: release 2026.10 is not release 2026.1.
    numeric = key == "seed" or key.startswith("train.")
    if numeric and any(same_value(value, pattern) for pattern in patterns):
        return True
    return any(value == pattern or fnmatchcase(value, pattern) for pattern in patterns)
