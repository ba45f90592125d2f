"""Where and on what a job runs. None of it is part of a result's identity."""

import gc
import importlib.metadata
import platform
import tempfile
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml

from harness import __version__
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.model_spec import ModelSpec
from harness.core.source import MEMORY, DataSource
from harness.domains.registry import corrupted, domain_of
from harness.models.served.traffic import Counts, Traffic
from harness.store.base import Store
from harness.store.logged_models import ResolvedModel, resolved
from harness.training.frameworks import resolve_device

PACKAGES = ("torch", "numpy", "foolbox", "mlflow", "hydra-core")
Kept = TypeVar("Kept")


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
