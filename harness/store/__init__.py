"""Where models and results are kept. No other package knows MLflow."""

import os

from harness.store.base import Store
from harness.store.environment import mlflow_settings


def open_store(location: str | os.PathLike[str] | None = None) -> Store:
    """Open an MLflow store. Nothing is created until the first write.

    Args:
        location: A folder or an MLflow tracking URI. The default is MLFLOW_TRACKING_URI, or else ./mlruns.
    """
    with mlflow_settings():
        from harness.store.mlflow_store import MlflowStore

    return MlflowStore(location)
