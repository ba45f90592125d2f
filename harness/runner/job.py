"""From one spec to its jobs: each with its data opened, its attack built and its budgets checked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import ValidationError

from harness.core.attack_word import PUBLISHED, AttackWord
from harness.core.budgets import format_budget
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, Incompatible, invalid_setting
from harness.core.names import whole_name
from harness.core.source import DataSource
from harness.core.specs import DEFAULT_ATTACK, REQUEST_KEYS, AttackSpec, Spec
from harness.domains.catalogue import attack_type, build_attack
from harness.domains.evasion import evaded_classes, spelt_for
from harness.domains.model_classes import ModelClasses
from harness.domains.registry import domain_of, domain_on, require_keys_of_its_domain
from harness.protocol.attack import Attack
from harness.protocol.domain import Domain
from harness.protocol.registry import kind_of_target
from harness.runner.curves import at_step
from harness.runner.models.sources import Source, source_of
from harness.runner.models.stored import RequestedModel
from harness.runner.models.thresholds import for_classes
from harness.runner.request import Case, Request, changed_settings, request_for
from harness.runner.workspace import Workspace
from harness.store.records.models import StoredModel, all_models, models_matching

MOSTLY = 0.6


@dataclass(frozen=True)
class PlannedJob:
    spec: Spec
    source: Source
    # What the model is trained or checked on, without any corruption.
    dataset: Dataset
    # None if the model is only to be stored.
    request: Request | None
    # The position of the spec that was asked for, and whether that stands for other jobs too.
    asked: int = 0
    is_one_of_several: bool = False

    @property
    def workspace(self) -> Workspace:
        return self.source.workspace

    @cached_property
    def model(self) -> RequestedModel:
        """The identified model. For a user's this reads its files, so it is left until the job runs."""
        model, step = self.source.identified(self.dataset), self.spec.model.step
        return model if step is None else at_step(self.workspace, model, step)

    @property
    def is_identified(self) -> bool:
        """Whether `model` can be read without loading anything."""
        return not self.source.is_users or "model" in vars(self)

    @property
    def is_metered(self) -> bool:
        return self.source.is_metered(domain_on(self.dataset), is_identified=self.is_identified)

    @property
    def model_key(self) -> str:
        """A key that the jobs of a session share if they need the same model."""
        return f"{id(self.workspace.store)} {self.dataset.name} {self.source.key}"

    @property
    def title(self) -> str:
        asked = self.spec.model
        name = None if self.is_identified else self.source.title
        name = name + ("" if asked.name else asked.defence.suffix) if name else self.model.name
        if not self.request:
            return name
        attack = self.request.attack
        word = AttackWord.in_reports(attack.label, changed_settings(attack), format_budget(self.request.eps))
        return f"{name} {word}"

    def on(self, model: StoredModel) -> Case:
        """Return the job's request on its model, once that is stored."""
        assert self.request is not None
        return Case(self.workspace, model, self.request, self.model.user_model)

    def with_request(self, request: Request) -> Self:
        """Return another job on the same model, which is not identified again."""
        job = replace(self, request=request)
        vars(job)["model"] = self.model
        return job


def plan_job(spec: Spec, workspace: Workspace) -> PlannedJob:
    """Plan a spec that stands for one job. No model is run for this."""
    spec = _completed(spec, workspace)
    source = source_of(spec.model, workspace)
    if source.settings.multi_label is None and source.says_multi_label():
        source = source_of(spec.model.with_interface(multi_label=True), workspace)
    data = _read_for(source, _data_of(spec, source))
    require_keys_of_its_domain(data)
    domain = domain_of(data)
    source.require_takes(domain)
    clean = workspace.dataset(data.clean, spec.data_object)
    needed = domain.data.source_for(source.at_hand(domain_on(clean), dry_run=spec.dry_run), clean)
    if needed != clean.source:
        data = needed.model_copy(update=data.model_dump(include={"corruption", "published", "evade"}))
        clean = workspace.dataset(data.clean, spec.data_object)
    evaded = _evaded(spec.evade or data.evade, source, clean, dry_run=spec.dry_run)
    data = data.model_copy(update={"evade": spelt_for(clean, evaded)})
    source = source_of(for_classes(source.request, evaded, clean), workspace)
    if (asked := spec.attack) is None:
        return PlannedJob(spec, source, clean, None)
    # Built once for all models, since an attack that cannot be hashed gets a new identity each time.
    _, attack = workspace.session.attacks.once((id(asked), domain.name), lambda: (asked, build_attack(asked, domain)))
    if source.server:
        _require_no_gradients(attack)
    dataset = workspace.dataset(data, spec.data_object)
    if spec.data_name and whole_name(spec.data_name) != whole_name(dataset.name):
        raise HarnessError(
            f"{dataset.source.path} is no longer {whole_name(spec.data_name)}, which the stored runs used. "
            "Restore it, or evaluate every model on the new data."
        )
    return PlannedJob(spec, source, clean, request_for(spec, attack, dataset, clean, workspace.store))


def expanded(spec: Spec, workspace: Workspace) -> list[Spec]:
    """Return a spec for each job: for every task in a file, kind of corruption, or source that a glob matches."""
    parts = _data_parts(_completed(spec, workspace), workspace)
    return [variant for part in parts for variant in _attack_variants(part, workspace)]


def domain_for(spec: Spec, workspace: Workspace) -> Domain:
    return domain_of(spec.data or _data_of(spec, source_of(spec.model, workspace)))


def built_in_type(attack: AttackSpec, domain: Domain) -> type[Attack] | None:
    if attack.function is not None:
        return None
    kind = kind_of_target(attack.target) if attack.target else attack.name
    return attack_type(kind, domain) if kind else None


def _evaded(words: tuple[str, ...], source: Source, whole: Dataset, *, dry_run: bool) -> tuple[int, ...]:
    """A false-positive rate is that of one class, and its harmless samples cannot also measure an accuracy."""
    if words:
        at_hand = source.at_hand(domain_on(whole), dry_run=dry_run)
        return evaded_classes(words, whole, lambda: ModelClasses.of(at_hand).names)
    interface = source.settings
    if not interface.false_positive_rate:
        return ()
    if interface.flagged or source.stored:
        return interface.flagged_classes
    # Labels such as 1 and 2 are two classes too.
    classes = range(whole.classes) if whole.classes == 2 or whole.class_names else np.unique(whole.test.labels).tolist()
    # What a filter flags is seldom the commoner class.
    if len(classes) != 2 or interface.multi_label or np.mean(whole.test.labels == classes[1]) > MOSTLY:
        raise HarnessError("model.false_positive_rate needs the class that the model flags. Add evade=CLASS.")
    return (classes[1],)


def _read_for(source: Source, data: DataSource) -> DataSource:
    """Return the data with its labels read as sets, if the model is multi-label."""
    if not source.settings.multi_label:
        if data.multi_label or data.label_columns:
            raise HarnessError(
                "The data has several labels per sample. If the model has too, set model.multi_label=true."
            )
        return data
    if not data.is_users:
        raise HarnessError(
            f"{data.name} has one class per sample, and the model is multi-label. Give your own data, or take its "
            "highest score for its one answer with model.multi_label=false."
        )
    return data.model_copy(update={"multi_label": True})


def _data_of(spec: Spec, source: Source) -> DataSource:
    if spec.data:
        return spec.data
    assert source.stored is not None
    return source.stored.data


def _completed(spec: Spec, workspace: Workspace) -> Spec:
    """Give the spec's attack what the user's config file says, and move the keys that are no settings out of those."""
    if (asked := spec.attack) is None:
        return spec

    def complete() -> tuple[AttackSpec, AttackSpec]:
        attack = _from_users_file(asked, workspace)
        if attack.settings.get(PUBLISHED) == "":
            raise HarnessError(f"{attack.word} does not say where that data is. Write {PUBLISHED}=FOLDER.")
        settings = dict(attack.settings)
        keys = {key: settings.pop(key) for key in REQUEST_KEYS if key in settings}
        attack_class = built_in_type(attack, domain_for(spec, workspace))
        lacking = [key for key in ("norm", "targeted") if attack_class and key not in attack_class.model_fields]
        threat = {key: settings.pop(key) for key in lacking if settings.get(key) is not None}
        if not (keys or threat):
            return asked, attack
        try:
            return asked, AttackSpec.model_validate(
                dict(attack) | keys | {"settings": settings, "threat": attack.threat | threat}
            )
        except ValidationError as error:
            raise invalid_setting(error, "attack.") from error

    _, attack = workspace.session.completed_attacks.once(id(asked), complete)
    return spec if attack is asked else spec.model_copy(update={"attack": attack})


def _from_users_file(attack: AttackSpec, workspace: Workspace) -> AttackSpec:
    """A stored folder's path does not authorise running its code, so only the folder that the user names is read."""
    if attack.built_in or attack.target or attack.function is not None:
        return attack
    if workspace.session.user_attacks:
        return workspace.session.user_attacks(attack)
    if attack.config_dir:
        raise HarnessError(f"{attack.name} is your own attack. Add --config-dir={attack.config_dir} to run it.")
    return attack


def _data_parts(spec: Spec, workspace: Workspace) -> list[Spec]:
    if spec.data is None or spec.data_object:
        return [spec]
    domain = domain_of(spec.data)
    parts = domain.data.parts(spec.data, lambda: source_of(spec.model, workspace).at_hand(domain, dry_run=spec.dry_run))
    return [spec] if parts == [spec.data] else [spec.model_copy(update={"data": part}) for part in parts]


def _attack_variants(spec: Spec, workspace: Workspace) -> list[Spec]:
    attack = spec.attack
    attack_class = built_in_type(attack, domain_for(spec, workspace)) if attack else None
    if attack is None or attack_class is None:
        return [spec]

    def stored_names(pattern: str) -> list[str]:
        workspace.store.require()
        return [model.name for model in models_matching(pattern, all_models(workspace.store))]

    variants = attack_class.variants(attack.settings, stored_names)
    if variants == [attack.settings]:
        return [spec]
    return [
        spec.model_copy(update={"attack": attack.model_copy(update={"settings": settings})}) for settings in variants
    ]


def _require_no_gradients(attack: Attack) -> None:
    """A served model's checks would find this out too, but only after paying for their queries."""
    needed = attack.traits.least_access or attack.traits.access
    if needed in ("gradients", "structure"):
        raise Incompatible(
            f"{attack.label} needs {needed}, which a served model does not show. Use {DEFAULT_ATTACK}, which works "
            "with any access."
        )
