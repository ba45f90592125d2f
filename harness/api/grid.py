"""Several models under several attacks, run so that they can be compared. `sweep`, `gate` and `card` share this."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from harness.analysis.choices import Choice
from harness.analysis.datasets import Data
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gathering import gather
from harness.analysis.selection import Catalogue
from harness.api.arguments import (
    REQUEST_KEYS,
    attack_spec,
    checked,
    listed,
    model_request,
    plain,
    protocol_settings,
    spec_for,
    store_at,
    store_or_memory,
    under_attack,
    workspace_for,
)
from harness.api.masking import logged
from harness.api.model_paths import is_saved_model, looks_like_a_path
from harness.attacks.domain import Domain
from harness.core.errors import HarnessError, suggest
from harness.core.roles import Role
from harness.core.specs import DEFAULT_ATTACK, AskedProtocol, AttackSpec, ModelRequest
from harness.models.served.traffic import Counts
from harness.runner.job import PlannedJob, domain_for
from harness.runner.plan import built_in_type, check, plan, require_one_norm
from harness.runner.query_limits import require_served_for_max_queries
from harness.runner.run import run_for_comparison, sweep_label
from harness.runner.workspace import Workspace
from harness.store.base import Store


@dataclass(frozen=True)
class GridModel:
    model: Any
    # None stands for its default name.
    name: str | None = None
    # Its key in arguments that have a value for each model.
    key: str | None = None


@dataclass(frozen=True)
class Grid:
    """The arguments as the user gave them. `harness.sweep` documents them. None stands for the default."""

    models: Sequence[GridModel]
    x: Any
    y: Any
    attacks: Any = None
    eps: Any = None
    defence: Any = None
    attack_settings: Mapping[str, Any] | None = None
    model_settings: Mapping[str, Any] | None = None
    data_settings: Mapping[str, Any] | None = None
    tags: Mapping[str, Any] | None = None
    samples: Any = None
    repeats: Any = None
    protocol_seed: Any = None
    min_accuracy: Any = None
    batch_size: Any = None
    max_queries: Any = None
    data_dir: Any = None
    trust: bool = False

    @classmethod
    def of(cls, models: Sequence[GridModel], x: Any, y: Any, attacks: Any, options: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls) if field.name not in ("models", "x", "y", "attacks")]
        for key in options:
            if key not in known:
                raise HarnessError(f"There is no argument {key}. {suggest(key, known)}")
        return cls(models, x, y, attacks, **options)

    @property
    def scope(self) -> Scope:
        return checked(Scope, protocol_settings(self.samples, self.repeats, self.protocol_seed), "protocol.")

    @property
    def protocol(self) -> AskedProtocol:
        return AskedProtocol(**self.scope.model_dump(exclude_none=True))

    @property
    def attack_texts(self) -> tuple[str, ...]:
        return () if self.attacks is None else tuple(listed(self.attacks))

    def store_at(self, location: str | os.PathLike[str] | None, mlflow_experiment: str | None) -> Store:
        """Names of stored models can only mean the commands' default store. Anything else can run in memory."""
        models = [entry.model for entry in self.models]
        if all(isinstance(model, str) and not looks_like_a_path(model) for model in models):
            return store_at(location, mlflow_experiment)
        return store_or_memory(location, mlflow_experiment)

    def only_chooses_stored_runs(self, store: Store) -> bool:
        """Whether the arguments are those of a command that reads the store, and describe nothing to run."""
        to_run = (self.x, self.y, self.eps, self.defence, self.attack_settings, self.model_settings, self.data_settings)
        return (
            all(argument is None for argument in (*to_run, self.tags))
            and all(isinstance(attack, str) for attack in self.attack_texts)
            and all(isinstance(entry.model, str) and not is_saved_model(entry.model, store) for entry in self.models)
        )

    def workspace(self, store: Store) -> Workspace:
        return workspace_for(
            store,
            data_dir=self.data_dir,
            trust=self.trust,
            batch_size=self.batch_size,
            max_queries=self.max_queries,
            min_accuracy=self.min_accuracy,
        )

    def evidence(self, store: Store, *, common: bool, counts: Counts | None = None) -> Evidence:
        """Run what the store lacks. With `common`, the protocol's samples are ones that every model gets right.

        Rounds that share their `counts` keep to `max_queries` together.
        """
        workspace = replace(self.workspace(store), sweep=sweep_label())
        workspace.opened.once(Counts, lambda: counts or Counts())
        jobs, labels, optional = self._planned(workspace)
        results = run_for_comparison(jobs, common=common, optional=optional)
        models = {model.name: model for model, _ in results.values()}
        choices: dict[tuple[str, float], Choice] = {}
        for index, (_, finished) in results.items():
            run = finished.evaluation
            if run.attack.role.breaks_samples:
                choices.setdefault((run.attack.key, run.eps), Choice(labels[index] or run.title, run.attack, run.eps))
        if len({choice.label for choice in choices.values()}) < len(choices):
            raise HarnessError(
                "Two different attacks have the same name, so no table could tell them apart. Rename one."
            )
        run = results[min(results)][1].evaluation
        scope = Scope(**self.protocol.model_dump())
        catalogue = Catalogue.of(workspace.store)
        evidence = gather(catalogue, list(models.values()), list(choices.values()), scope, Data(run.dataset, run.data))
        logged(evidence.warnings)
        return evidence

    def _planned(self, workspace: Workspace) -> tuple[list[PlannedJob], list[str | None], set[int]]:
        """The jobs, and for each the text that the user called its attack by, if that names it fully.

        Also the positions of the corruptions that the user asked for only as one of all the kinds.
        """
        requests = [self._model_request(entry, workspace.store) for entry in self.models]
        protocol = self.protocol
        # The specs share one object for the data, so that it is read once.
        base = spec_for(requests, self.x, self.y, self.data_settings)
        attacks = self._attack_specs(domain_for(base, workspace))
        specs = [
            (under_attack(base.model_copy(update={"model": request}), attack, protocol), workspace)
            for request in requests
            for attack, _ in attacks
        ]
        planned = plan(specs)
        # A comparison needs every attack on every model.
        if planned.skipped:
            raise HarnessError(planned.skipped[0])
        require_one_norm((job for job in planned.jobs if job.spec.attack and job.spec.attack.shares_budgets), "eps")
        require_served_for_max_queries(planned.jobs)
        check(planned.jobs)
        labels: list[str | None] = []
        optional: set[int] = set()
        for (_, label), jobs in zip(attacks * len(requests), planned.jobs_by_spec, strict=True):
            if len(jobs) > 1 and jobs[0].request and jobs[0].request.attack.traits.role is Role.CORRUPTION:
                optional.update(range(len(labels), len(labels) + len(jobs)))
            labels += [label] if len(jobs) == 1 else [None] * len(jobs)
        return planned.jobs, labels, optional

    def _model_request(self, entry: GridModel, store: Store) -> ModelRequest:
        keys = {other.key for other in self.models}

        def for_this_model(argument: Any) -> Any:
            is_by_model = isinstance(argument, Mapping) and bool(argument) and argument.keys() <= keys
            return argument.get(entry.key) if is_by_model else argument

        return model_request(
            entry.model,
            store,
            name=entry.name,
            settings=for_this_model(self.model_settings),
            tags=for_this_model(self.tags),
            defence=for_this_model(self.defence),
        )

    def _attack_specs(self, domain: Domain) -> list[tuple[AttackSpec, str | None]]:
        attacks = listed(DEFAULT_ATTACK if self.attacks is None else self.attacks)
        if not attacks:
            raise HarnessError("attacks is empty. Name one, as in attacks=['pgd@0.1'].")
        specs: list[tuple[AttackSpec, str | None]] = []
        for attack, settings in zip(attacks, self._settings_by_attack(attacks, domain), strict=True):
            is_text = isinstance(attack, str)
            if self.eps is None or (is_text and "@" in attack):
                specs.append((attack_spec(attack, None, settings, domain), attack if is_text else None))
                continue
            for budget in listed(plain(self.eps)):
                spec = attack_spec(attack, budget, settings, domain)
                specs.append((spec.model_copy(update={"shares_budgets": True}), None))
        if self.eps is not None and not any(spec.shares_budgets for spec, _ in specs):
            raise HarnessError("Every attack has its budget after an @, so eps would have no effect. Leave it out.")
        return specs

    def _settings_by_attack(self, attacks: Sequence[Any], domain: Domain) -> list[dict[str, Any]]:
        """A setting goes to the built-in attacks that have it, or else to the user's own."""
        settings = dict(self.attack_settings or {})
        types = [built_in_type(attack_spec(attack, None, None, domain), domain) for attack in attacks]
        for_all = {*REQUEST_KEYS, "norm", "targeted"}
        built_in_keys = {key for attack_class in types if attack_class for key in attack_class.model_fields}
        unclaimed = {key.partition(".")[0] for key in settings} - for_all - built_in_keys
        if unclaimed and all(types):
            key = min(unclaimed)
            raise HarnessError(f"None of the attacks has a setting {key}. {suggest(key, built_in_keys)}")
        by_attack = []
        for attack_class in types:
            keys = for_all | (set(attack_class.model_fields) if attack_class else unclaimed)
            by_attack.append({key: value for key, value in settings.items() if key.partition(".")[0] in keys})
        return by_attack
