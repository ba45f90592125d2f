"""Where and on what a job runs, and the checked settings that say so. None of it is part of a result's identity."""

import importlib.metadata
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from harness import __version__
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import Count, Settings, flatten
from harness.core.model_spec import ModelSpec
from harness.core.source import MEMORY, DataSource
from harness.core.specs import DataObject
from harness.domains.evasion import with_evasion
from harness.domains.registry import corrupted, domain_of
from harness.models.served.traffic import Counts, Traffic
from harness.runner.session import Session
from harness.store import open_store
from harness.store.base import Store
from harness.store.mlflow.logged_models import resolved
from harness.store.records.models import RESERVED_TAGS, is_users_tag
from harness.store.records.sources import ResolvedModel
from harness.training.frameworks import resolve_device

PACKAGES = ("torch", "numpy", "foolbox", "mlflow", "hydra-core")
MAX_TEXT_LENGTH = 200


@dataclass(frozen=True)
class Workspace:
    store: Store
    data_dir: str | None = None
    device: str = "auto"
    batch_size: int | None = None
    max_queries: int | None = None
    trust: bool = False
    min_accuracy: float | None = None
    session: Session = field(default_factory=Session)

    @property
    def mlflow_experiment(self) -> str:
        return self.store.location.experiment

    @property
    def sweep(self) -> str:
        return self.session.sweep or "single runs"

    @property
    def counts(self) -> Counts:
        return self.session.counts

    @property
    def traffic(self) -> Traffic:
        """What has been sent to the metered models."""
        return self.counts.limited

    def resolved(self, uri: str, known: ResolvedModel | None = None) -> ResolvedModel:
        """Look a model's URI up once, so that all jobs get one version. A worker passes what its command found."""
        return self.session.model_uris.once((self.store.location.uri, uri), lambda: known or resolved(uri, self.store))

    def dataset(self, source: DataSource, samples: DataObject | None = None) -> Dataset:
        """Open the data once for all jobs. `samples` are those of a source in memory."""

        def opened() -> Dataset:
            if source.evade:
                return with_evasion(self.dataset(source.model_copy(update={"evade": ()}), samples), source)
            if source.corruption:
                return corrupted(self.dataset(source.clean, samples), source)
            if samples:
                return domain_of(source).data.from_python(samples.x, samples.y, source)
            if source.name == MEMORY:
                raise HarnessError(
                    "That data was handed over in Python, so a command cannot open it. Call harness.evaluate "
                    "again, or save it as arrays and add dataset=file dataset.path=FILE."
                )
            return domain_of(source).data.open(source, self.data_dir)

        return self.session.datasets.once((source, self.data_dir, id(samples)), opened)

    def device_for(self, spec: ModelSpec) -> str:
        return resolve_device(spec.framework, self.device)


def versions(framework: str) -> dict[str, str]:
    found = {"harness": __version__, "python": platform.python_version()}
    runtime = {"onnx": ("onnxruntime",), "python": ()}.get(framework, (framework,))
    found |= {package: _version(package) for package in (*PACKAGES, *runtime)}
    return {f"version.{package}": version for package, version in found.items()}


def config_file(config: dict[str, object]) -> bytes:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


@cache
def _version(package: str) -> str:
    # TensorFlow also installs under the name of its CPU-only build.
    for name in (package, f"{package}-cpu"):
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return "unknown"


def _device(value: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value):
        raise ValueError("it should be auto, cpu, cuda or cuda:N")
    return value


def _one_short_line(value: str) -> str:
    if not 0 < len(value) <= MAX_TEXT_LENGTH or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", value):
        raise ValueError(f"it should be one line of 1 to {MAX_TEXT_LENGTH} characters")
    return value


def _users_tags(tags: Any) -> dict[str, str]:
    if not isinstance(tags, Mapping):
        raise ValueError("write each tag as tags.KEY=VALUE")
    flat = flatten(tags)
    for key in flat:
        if not is_users_tag(key) or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
            raise ValueError(f"a tag's key is a plain word other than {', '.join(RESERVED_TAGS)}")
    return flat


Text = Annotated[str, AfterValidator(_one_short_line)]


class ModelLabels(Settings):
    """What a user calls a model."""

    name: Text | None = None
    tags: Annotated[dict[Text, Text], BeforeValidator(_users_tags)] = {}  # noqa: RUF012 (pydantic copies defaults)


class WorkspaceSettings(Settings):
    """The keys that conf/workspace.yaml explains, from a command or from Python."""

    mlflow_experiment: Text | None = None
    data_dir: str | None = None
    device: Annotated[str, AfterValidator(_device)] = "auto"
    batch_size: Count | None = None
    max_queries: Count | None = None
    trust: bool = False
    min_accuracy: Annotated[float, Field(ge=0, le=1)] | None = None

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls(**{key: getattr(workspace, key) for key in cls.model_fields})

    def workspace_on(self, store: Store, session: Session) -> Workspace:
        keys = WorkspaceSettings.model_fields.keys() - {"mlflow_experiment"}
        return Workspace(store, **self.model_dump(include=keys), session=session)

    def workspace_at(self, location: str | None, session: Session) -> Workspace:
        place = location, self.mlflow_experiment
        return self.workspace_on(session.stores.once(place, lambda: open_store(*place)), session)
