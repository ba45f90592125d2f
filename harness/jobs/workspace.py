"""Where and on what a job runs. None of it is part of a result's identity."""

import importlib.metadata
import platform
from dataclasses import dataclass
from functools import cache

import yaml

from harness import __version__
from harness.data.dataset import Dataset
from harness.data.named import open_dataset
from harness.frameworks import resolve_device
from harness.models.recipe import ModelSpec
from harness.store.client import Store

PACKAGES = ("torch", "numpy", "foolbox", "mlflow", "hydra-core")


@dataclass(frozen=True)
class Workspace:
    store: Store
    data_dir: str | None = None
    device: str = "auto"
    batch_size: int | None = None
    # Groups the runs of one command in the MLflow UI.
    sweep: str = "single runs"

    def dataset(self, spec: ModelSpec) -> Dataset:
        return open_dataset(spec.dataset, self.data_dir)

    def device_for(self, spec: ModelSpec) -> str:
        return resolve_device(spec.framework, self.device)


def versions(framework: str) -> dict[str, str]:
    found = {"harness": __version__, "python": platform.python_version()}
    found |= {package: _version(package) for package in (*PACKAGES, framework)}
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
