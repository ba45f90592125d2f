"""From one spec to a job: its data opened, its attack built and its budgets checked. No model is run for this."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from harness.attacks.base import Attack
from harness.attacks.domain import Domain, ModelAtHand
from harness.core.attack_word import AttackWord
from harness.core.budgets import format_budget
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, Incompatible, suggest
from harness.core.origin import SavedModel
from harness.core.source import DataSource
from harness.core.specs import DEFAULT_ATTACK, AttackSpec, ModelObject, Spec, Training
from harness.domains.catalogue import build_attack
from harness.domains.registry import corrupted, domain_of, domain_on, require_keys_of_its_domain
from harness.models.counted import counted
from harness.models.network import Network
from harness.runner.models.loading import from_object
from harness.runner.models.stored import RequestedModel
from harness.runner.models.user import UserModel, in_memory, locate, saved_network
from harness.runner.request import Request, changed_settings, request_for
from harness.runner.workspace import Workspace
from harness.store.models import StoredModel, all_models, model_named


@dataclass(frozen=True)
class PlannedJob:
    spec: Spec
    workspace: Workspace
    # What the model is trained or checked on, without any corruption.
    dataset: Dataset
    # The stored model, if the spec calls it by its name alone.
    stored: StoredModel | None
    # None if the model is only to be stored.
    request: Request | None

    @cached_property
    def model(self) -> RequestedModel:
        """For a user's own model this reads its files, so it is left until the job runs."""
        asked, dataset = self.spec.model, self.dataset
        if self.stored:
            return RequestedModel(self.stored.name, self.stored.spec, dataset, asked.tags)
        if isinstance(asked.source, Training):
            spec = asked.source.on(dataset, asked.defence)
            name = asked.name or spec.default_name(asked.source.usual or asked.source.train)
            return RequestedModel(name, spec, dataset, asked.tags)
        user_model = self._own_model()
        if asked.framework not in (None, user_model.framework):
            raise Incompatible(f"{user_model.bundle.stem} is a {user_model.framework} model. Leave framework out.")
        if asked.stem:
            user_model = replace(user_model, bundle=replace(user_model.bundle, stem=asked.stem))
        return RequestedModel.of_user(user_model, asked.name, asked.defence, dataset, asked.tags)

    @property
    def has_own_model(self) -> bool:
        return isinstance(self.spec.model.source, SavedModel | ModelObject)

    @property
    def is_served(self) -> bool:
        source = self.spec.model.source
        return source.is_served if isinstance(source, SavedModel) else bool(self.stored and self.stored.spec.served)

    @property
    def is_metered(self) -> bool:
        """Whether its queries have a limit. A function shows that it uses the network only once it has been called."""
        source, workspace = self.spec.model.source, self.workspace
        if self.is_served or not (workspace.max_queries or (workspace.counts.remote and self.is_identified)):
            return self.is_served
        if isinstance(source, SavedModel | ModelObject):
            return _network(source, workspace, domain_on(self.dataset)).metered
        origin = self.stored.spec.origin if self.stored and self.stored.spec.framework == "python" else None
        return bool(workspace.max_queries and origin and origin.format in ("python", "memory", "pyfunc"))

    @property
    def is_identified(self) -> bool:
        """Whether `model` can be read without loading anything."""
        return not self.has_own_model or "model" in vars(self)

    @property
    def model_key(self) -> str:
        """The same for the jobs of a command that need the same model."""
        return f"{id(self.workspace.store)} {self.dataset.name} {self.spec.model!r}"

    @property
    def title(self) -> str:
        source = self.spec.model.source
        if isinstance(source, SavedModel) and not self.is_identified:
            name = self.spec.model.name or str(source.url or source.path or source.weights or source.factory)
        else:
            name = self.model.name
        if not self.request:
            return name
        attack = self.request.attack
        return (
            f"{name} {AttackWord.in_reports(attack.label, changed_settings(attack), format_budget(self.request.eps))}"
        )

    def in_sweep(self, label: str) -> "PlannedJob":
        return replace(self, workspace=replace(self.workspace, sweep=label))

    def with_request(self, request: Request) -> "PlannedJob":
        """For the same model, which is not identified again."""
        job = replace(self, request=request)
        vars(job)["model"] = self.model
        return job

    def _own_model(self) -> UserModel:
        source, workspace, dataset = self.spec.model.source, self.workspace, self.dataset
        if isinstance(source, SavedModel):
            return locate(workspace, source, dataset)
        assert isinstance(source, ModelObject)
        network = partial(_network, source, workspace, domain_on(dataset))
        # Once, because a model whose state cannot be hashed gets a new identity each time.
        user_model = workspace.opened.once(
            ("identity", id(source), dataset.name), lambda: in_memory(workspace, network(), source.interface, dataset)
        )
        # Identifying a function may have shown that it is to be metered.
        return replace(user_model, network=network)


def plan_job(spec: Spec, workspace: Workspace) -> PlannedJob:
    stored = _stored_model(spec, workspace)
    source = _data_source(spec, stored)
    require_keys_of_its_domain(source)
    domain = domain_of(source)
    _require_a_model_for(domain, spec, stored)
    clean = _open(spec, workspace, source.clean)
    needed = domain.source_for(_model_at_hand(spec, workspace, stored, domain_on(clean)), clean)
    if needed != clean.source:
        source = needed.model_copy(update={"corruption": source.corruption, "published": source.published})
        clean = _open(spec, workspace, source.clean)
    if spec.attack is None:
        return PlannedJob(spec, workspace, clean, stored, None)
    attack = _attack(spec.attack, domain, workspace)
    _require_no_gradients_of_a_server(spec, attack)
    request = request_for(spec, attack, _open(spec, workspace, source), workspace.store)
    return PlannedJob(spec, workspace, clean, stored, request)


def _attack(asked: AttackSpec, domain: Domain, workspace: Workspace) -> Attack:
    """Built once for all models, since an attack that cannot be hashed gets a new identity each time."""
    # The spec is kept too, so that its id stays in use.
    _, attack = workspace.opened.once(("attack", id(asked), domain.name), lambda: (asked, build_attack(asked, domain)))
    return attack


def _require_no_gradients_of_a_server(spec: Spec, attack: Attack) -> None:
    """The model's checks would find this out too, but only after paying for their queries."""
    source, traits = spec.model.source, attack.traits
    needed = traits.least_access or traits.access
    if isinstance(source, SavedModel) and source.is_served and needed in ("gradients", "structure"):
        raise Incompatible(
            f"{attack.label} needs {needed}, which a served model does not show. Use {DEFAULT_ATTACK}, which works "
            "with any access."
        )


def domain_for(spec: Spec, workspace: Workspace) -> Domain:
    return domain_of(spec.data or _data_source(spec, _stored_model(spec, workspace)))


def data_parts(spec: Spec, workspace: Workspace) -> list[Spec]:
    """One spec for each dataset that its data stands for."""
    if spec.data is None or spec.data_object:
        return [spec]
    domain = domain_of(spec.data)
    parts = domain.parts(spec.data, lambda: _model_at_hand(spec, workspace, _stored_model(spec, workspace), domain))
    return [spec] if parts == [spec.data] else [spec.model_copy(update={"data": part}) for part in parts]


def _stored_model(spec: Spec, workspace: Workspace) -> StoredModel | None:
    name = spec.model.name
    if spec.model.source is not None:
        return None
    assert name is not None
    if model := model_named(workspace.store, name):
        return model
    names = [model.name for model in all_models(workspace.store)]
    raise HarnessError(f"There is no model {name}. {suggest(name, names)}")


def _data_source(spec: Spec, stored: StoredModel | None) -> DataSource:
    if spec.data:
        return spec.data
    assert stored is not None
    return stored.data


def _open(spec: Spec, workspace: Workspace, source: DataSource) -> Dataset:
    samples, domain = spec.data_object, domain_of(source)
    if samples is None:
        return workspace.dataset(source)
    key = (id(samples), source)
    if source.corruption:
        return workspace.opened.once(key, lambda: corrupted(_open(spec, workspace, source.clean), source))
    return workspace.opened.once(key, lambda: domain.from_python(samples.x, samples.y, source))


def _model_at_hand(spec: Spec, workspace: Workspace, stored: StoredModel | None, domain: Domain) -> ModelAtHand:
    model = spec.model.source
    if spec.dry_run and isinstance(model, SavedModel) and model.is_served:
        # A dry run sends nothing.
        return ModelAtHand()
    if isinstance(model, SavedModel | ModelObject):
        return ModelAtHand(lambda: _network(model, workspace, domain), model.interface)
    return ModelAtHand(stored=stored.behaviour if stored else None)


def _require_a_model_for(domain: Domain, spec: Spec, stored: StoredModel | None) -> None:
    if stored and domain_of(stored.data) is not domain:
        raise Incompatible(
            f"{stored.name} takes {stored.data.domain}s, and the data is read as {domain.name}s. "
            f"If it holds {stored.data.domain}s, add dataset={stored.data.own_option}."
        )
    if isinstance(spec.model.source, Training) and not domain.continuous:
        raise Incompatible(
            f"The harness trains no models on {domain.name}s. Name yours, as in model.path=FILE or "
            "model.factory=FILE.py:NAME, or a stored one with name=NAME."
        )


def _network(model: SavedModel | ModelObject, workspace: Workspace, domain: Domain) -> Network:
    if isinstance(model, SavedModel):
        return saved_network(workspace, model, domain)
    network = workspace.opened.once(
        ("network", id(model), domain.key),
        lambda: from_object(model.model, model.interface.output, workspace.device, domain),
    )
    return counted(network, workspace.counts, workspace.max_queries)
