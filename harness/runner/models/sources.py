"""Where a job's model comes from. Planning and running ask the source, and never which kind it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, Incompatible, suggest
from harness.core.origin import LOGGED_FUNCTION, Interface, SavedModel
from harness.core.serving import Served
from harness.core.specs import ModelObject, ModelRequest, Training
from harness.domains.registry import domain_of, domain_on
from harness.models.loaders.bundle import hub_folder
from harness.models.loaders.estimators import is_estimator
from harness.models.loaders.label_estimators import has_several_labels
from harness.models.loaders.pretrained import has_multi_label_config, holds_multi_label_config
from harness.models.network import Network
from harness.models.served.counted import counted
from harness.protocol.domain import Domain
from harness.protocol.opening import ModelAtHand
from harness.runner.models.loading import from_object
from harness.runner.models.served import default_stem, identified_by_answers, named_endpoint
from harness.runner.models.stored import RequestedModel
from harness.runner.models.user import UserModel, in_files, in_memory, network_in_files
from harness.runner.workspace import Workspace
from harness.store.mlflow.logged_models import is_model_uri
from harness.store.records.models import StoredModel, all_models, model_named


@dataclass(frozen=True, eq=False)
class Source(ABC):
    request: ModelRequest
    workspace: Workspace
    # Whether the user hands the model over, so that identifying it reads its files or calls it.
    is_users: ClassVar[bool] = False

    @abstractmethod
    def identified(self, dataset: Dataset) -> RequestedModel:
        """Return the model with its name and spec. `dataset` is what it is trained or checked on."""

    @property
    def stored(self) -> StoredModel | None:
        """The stored model, if the request calls it by its name alone."""
        return None

    @property
    def settings(self) -> Interface:
        """How the model's outputs are read."""
        return self.stored.spec.interface if self.stored else Interface()

    def says_multi_label(self) -> bool:
        """Whether the model says of itself that it is multi-label, as far as that shows without loading it."""
        return False

    @property
    def server(self) -> tuple[Served, Interface] | None:
        """Where the model answers and how it is asked, if it is served."""
        return None

    @property
    def uri(self) -> str | None:
        """The MLflow URI from which the model is fetched, if it has one."""
        return None

    @property
    def title(self) -> str | None:
        """What to call a model that has not been identified, and whose identification may fail."""
        return None

    @property
    def key(self) -> str:
        """A key that the sources of one model share."""
        return repr(self.request)

    def is_metered(self, domain: Domain, *, is_identified: bool) -> bool:
        """Whether the model's queries have a limit."""
        return self.server is not None

    def at_hand(self, domain: Domain, *, dry_run: bool) -> ModelAtHand:
        """Return what a domain may learn of the model as it opens the data."""
        return ModelAtHand()

    def require_takes(self, domain: Domain) -> None:  # noqa: B027 (a user's model is checked once it is loaded)
        """Refuse data of another domain than the model's."""


@dataclass(frozen=True, eq=False)
class ToTrain(Source):
    training: Training

    @property
    def settings(self) -> Interface:
        return self.training.interface

    def identified(self, dataset: Dataset) -> RequestedModel:
        spec = self.training.on(dataset, self.request.defence)
        name = self.request.name or spec.default_name(self.training.usual or self.training.train)
        return RequestedModel(name, spec, dataset, self.request.tags)

    def require_takes(self, domain: Domain) -> None:
        if not domain.continuous:
            raise Incompatible(
                f"The harness trains no models on {domain.name}s. Name yours, as in model.path=FILE or "
                "model.factory=FILE.py:NAME, or a stored one with name=NAME."
            )


@dataclass(frozen=True, eq=False)
class InStore(Source):
    model: StoredModel

    def identified(self, dataset: Dataset) -> RequestedModel:
        return RequestedModel(self.model.name, self.model.spec, dataset, self.request.tags)

    @property
    def stored(self) -> StoredModel:
        return self.model

    @property
    def server(self) -> tuple[Served, Interface] | None:
        origin = self.model.spec.origin
        return (origin.served, origin.interface) if origin and origin.served else None

    def is_metered(self, domain: Domain, *, is_identified: bool) -> bool:
        origin = self.model.spec.origin if self.model.spec.framework == "python" else None
        is_function = origin and origin.format in ("python", "memory", LOGGED_FUNCTION)
        return bool(self.server or (self.workspace.max_queries and is_function))

    def at_hand(self, domain: Domain, *, dry_run: bool) -> ModelAtHand:
        return ModelAtHand(stored=self.model.behaviour)

    def require_takes(self, domain: Domain) -> None:
        data = self.model.data
        if domain_of(data) is not domain:
            raise Incompatible(
                f"{self.model.name} takes {data.domain}s, and the data is read as {domain.name}s. "
                f"If it holds {data.domain}s, add dataset={data.user_option}."
            )


@dataclass(frozen=True, eq=False)
class FromUser(Source):
    is_users = True
    interface: Interface

    @property
    def settings(self) -> Interface:
        return self.interface

    @abstractmethod
    def network(self, domain: Domain) -> Network: ...

    @abstractmethod
    def user_model(self, dataset: Dataset) -> UserModel: ...

    def identified(self, dataset: Dataset) -> RequestedModel:
        return RequestedModel.of_user(self.user_model(dataset), self.request, dataset)

    def is_metered(self, domain: Domain, *, is_identified: bool) -> bool:
        # A function shows that it uses the network only once it has been called.
        may_be = self.workspace.max_queries or (self.workspace.counts.remote and is_identified)
        return bool(self.server or (may_be and self.network(domain).metered))

    def at_hand(self, domain: Domain, *, dry_run: bool) -> ModelAtHand:
        # A dry run sends nothing.
        return ModelAtHand() if dry_run and self.server else ModelAtHand(partial(self.network, domain), self.interface)


@dataclass(frozen=True, eq=False)
class InFiles(FromUser):
    saved: SavedModel

    def network(self, domain: Domain) -> Network:
        return network_in_files(self.workspace, self.saved, domain)

    def user_model(self, dataset: Dataset) -> UserModel:
        return in_files(self.workspace, self.saved, dataset)

    def says_multi_label(self) -> bool:
        path = self.saved.path
        if path and self.saved.name == "huggingface" and not Path(path).expanduser().is_dir():
            fetch = partial(hub_folder, path, "model.path", only="config.json")
            return holds_multi_label_config(self.workspace.session.downloads.once(path, fetch))
        return bool(path and holds_multi_label_config(Path(path).expanduser()))

    @property
    def uri(self) -> str | None:
        return self.saved.path if self.saved.path and is_model_uri(self.saved.path) else None

    @property
    def title(self) -> str:
        return self.request.name or str(self.saved.path or self.saved.weights or self.saved.factory)


@dataclass(frozen=True, eq=False)
class AtUrl(FromUser):
    saved: SavedModel

    def network(self, domain: Domain) -> Network:
        return named_endpoint(self.workspace, self.saved).network(domain.adapter)

    def user_model(self, dataset: Dataset) -> UserModel:
        workspace = self.workspace
        bundle, origin, adapted = workspace.session.servers.identified.once(
            (repr(self.saved), dataset.name, dataset.class_names, workspace.store),
            lambda: identified_by_answers(workspace, self.saved, dataset),
        )
        network = partial(named_endpoint(workspace, self.saved, dataset).network, domain_on(dataset).adapter)
        return UserModel(bundle, origin, "python", network, adapted=adapted)

    @property
    def server(self) -> tuple[Served, Interface]:
        return self.saved.served(self.workspace.batch_size), self.interface

    @property
    def title(self) -> str:
        # The prompts of a sweep share their URL.
        return self.request.name or (default_stem(self.server[0]) if self.saved.is_chat else str(self.saved.url))


@dataclass(frozen=True, eq=False)
class InMemory(FromUser):
    handed: ModelObject

    def network(self, domain: Domain) -> Network:
        workspace = self.workspace
        load = partial(from_object, self.handed.model, self.interface.output, workspace.device, domain)
        network = workspace.session.networks_of_objects.once(
            (id(self.handed.model), self.interface.output, domain.adapter.key), load
        )
        return counted(network, workspace.counts, workspace.max_queries)

    def user_model(self, dataset: Dataset) -> UserModel:
        return in_memory(self.workspace, partial(self.network, domain_on(dataset)), self.interface, dataset)

    def says_multi_label(self) -> bool:
        model = self.handed.model
        return has_several_labels(model) if is_estimator(model) else has_multi_label_config(model)

    @property
    def key(self) -> str:
        # Two networks of one architecture print alike.
        return repr(self.request.model_copy(update={"source": (id(self.handed.model), self.interface)}))


def source_of(request: ModelRequest, workspace: Workspace) -> Source:
    match request.source:
        case Training() as training:
            return ToTrain(request, workspace, training)
        case SavedModel() as saved:
            return (AtUrl if saved.is_served else InFiles)(request, workspace, saved.interface, saved)
        case ModelObject() as handed:
            return InMemory(request, workspace, handed.interface, handed)
    assert request.name is not None
    if model := model_named(workspace.store, request.name):
        return InStore(request, workspace, model)
    names = [model.name for model in all_models(workspace.store)]
    raise HarnessError(f"There is no model {request.name}. {suggest(request.name, names)}")
