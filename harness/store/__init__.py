"""Where models and results are kept. No other package knows MLflow."""

import os
from typing import TYPE_CHECKING

from harness.store.mlflow.environment import mlflow_settings

if TYPE_CHECKING:
    from harness.store.mlflow.store import MlflowStore


def import_mlflow() -> None:
    """Do the imports of `open_store` ahead of it."""
    with mlflow_settings():
        import harness.store.mlflow.store  # noqa: F401


def open_store(location: str | os.PathLike[str] | None = None, experiment: str | None = None) -> "MlflowStore":
    """Open an MLflow store. Nothing is created until the first write.

    Args:
        location: A folder or an MLflow tracking URI. The default is MLFLOW_TRACKING_URI, or else ./mlruns.
        experiment: Where runs are written. The default is MLFLOW_EXPERIMENT_NAME, or else harness. Reading finds
            the harness's runs in any experiment.
    """
    import_mlflow()
    from harness.store.mlflow.store import MlflowStore

    return MlflowStore(location, experiment)
