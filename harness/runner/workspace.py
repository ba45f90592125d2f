"""Where and on what a job runs, and the checked settings that say so. None of it is part of a result's identity."""

import gc
import importlib.metadata
import platform
import re
import tempfile
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from harness import __version__
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import Count, Settings, flatten
from harness.core.model_spec import ModelSpec
from harness.core.source import MEMORY, DataSource
from harness.domains.registry import corrupted, domain_of
from harness.models.served.traffic import Counts, Traffic
from harness.store import open_store
from harness.store.base import Store
from harness.store.logged_models import ResolvedModel, resolved
from harness.store.models import RESERVED_TAGS, is_users_tag
from harness.training.frameworks import resolve_device

PACKAGES = ("torch", "numpy", "foolbox", "mlflow", "hydra-core")
Kept = TypeVar("Kept")
MAX_TEXT_LENGTH = 200


class Opened:
    """What the jobs of one command share: connections, datasets, and the model last in use."""

    def __init__(self) -> None:
        self._all: dict[Hashable, Any] = {}
        self._latest: dict[str, tuple[Hashable, Any]] = {}

    def once(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        if key not in self._all:
            self._all[key] = make()
        return self._all[key]

    def latest(self, slot: str, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Keeps one per slot, so that memory does not grow over a sweep."""
        if slot not in self._latest or self._latest[slot][0] != key:
            if self._latest.pop(slot, None):
                # Graphs hold their weights in reference cycles.
                gc.collect()
            self._latest[slot] = key, make()
        return self._latest[slot][1]

    def scratch(self) -> Path:
        """An empty folder that lasts as long as this object."""
        return Path(tempfile.mkdtemp(dir=self._temporary.name))

    @cached_property
    def _temporary(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)


@dataclass(frozen=True)
class Workspace:
    store: Store
    data_dir: str | None = None
    device: str = "auto"
    batch_size: int | None = None
    max_queries: int | None = None
    trust: bool = False
    min_accuracy: float | None = None
    # Groups the runs of one command in the MLflow UI.
    sweep: str = "single runs"
    # In a parallel sweep, the threads that a serial one would train with.
    training_threads: int | None = None
    opened: Opened = field(default_factory=Opened)

    @property
    def mlflow_experiment(self) -> str:
        return self.store.location.experiment

    @property
    def counts(self) -> Counts:
        return self.opened.once(Counts, Counts)

    @property
    def traffic(self) -> Traffic:
        """To the metered models."""
        return self.counts.limited

    def resolved(self, uri: str, known: ResolvedModel | None = None) -> ResolvedModel:
        """Looked up once, so that all jobs get one version. A worker passes what its command found as `known`."""
        return self.opened.once(("resolved", self.store.location.uri, uri), lambda: known or resolved(uri, self.store))

    def dataset(self, source: DataSource) -> Dataset:
        """Opened once for all the jobs that share this workspace."""
        domain = domain_of(source)
        if source.corruption:
            return self.opened.once(source, lambda: corrupted(self.dataset(source.clean), source))
        if source.name == MEMORY:
            raise HarnessError(
                "That data was handed over in Python, so a command cannot open it. Call harness.evaluate "
                "again, or save it as arrays and add dataset=file dataset.path=FILE."
            )
        return self.opened.once((source, self.data_dir), lambda: domain.open(source, self.data_dir))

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
    """conf/workspace.yaml explains them."""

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

    def workspace_on(self, store: Store, opened: Opened) -> Workspace:
        """The store has its experiment already."""
        keys = WorkspaceSettings.model_fields.keys() - {"mlflow_experiment"}
        return Workspace(store, **self.model_dump(include=keys), opened=opened)

    def workspace_at(self, location: str | None, opened: Opened) -> Workspace:
        """Workspaces with the same `opened` share their connection to a store."""
        store = opened.once(
            ("store", location, self.mlflow_experiment), lambda: open_store(location, self.mlflow_experiment)
        )
        return self.workspace_on(store, opened)
