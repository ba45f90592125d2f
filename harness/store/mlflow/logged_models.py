"""Models that users logged with MLflow's own flavours."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.errors import HarnessError
from harness.store.base import Store
from harness.store.mlflow.environment import mlflow_settings, no_active_model
from harness.store.records.sources import ResolvedModel

# By flavour: where it keeps a file that the harness can load itself.
NATIVE_FILES = {
    "pytorch": ("data/model.pt2", "data/model.pth"),
    "keras": ("data/model.keras", "data/model"),
    "tensorflow": ("data/model.keras", "data/model.h5", "data/model", "tf2model"),
    "onnx": ("model.onnx",),
}
TABULAR_FLAVOURS = ("sklearn", "xgboost", "lightgbm", "catboost")


def is_model_uri(text: str) -> bool:
    return bool(re.match(r"(models|runs|mlflow-artifacts):/", text))


def is_logged_model(text: str) -> bool:
    # Unlike Path.is_file, this takes text that is too long to be a path.
    return is_model_uri(text) or os.path.isfile(Path(text, "MLmodel").expanduser())  # noqa: PTH113


@mlflow_settings()
def resolved(uri: str, store: Store) -> ResolvedModel:
    from harness.store.mlflow.registry import resolve

    return resolve(uri, store)


@mlflow_settings()
def fetched(model: ResolvedModel, store: Store, scratch: Path) -> Path:
    """The model's folder, downloaded into `scratch`."""
    from harness.store.mlflow.registry import download

    return download(model, store, scratch)


def native_file(folder: Path) -> Path | None:
    """Return the file that the harness can load itself, or None for a model that only MLflow can load."""
    import yaml

    if not (folder / "MLmodel").is_file():
        raise HarnessError("The artifact is no MLflow model, since it has no MLmodel file. Name the model's own URI.")
    flavours = yaml.safe_load((folder / "MLmodel").read_text(encoding="utf-8")).get("flavors", {})
    places = (folder / place for flavour in flavours for place in NATIVE_FILES.get(flavour, ()))
    return next((path for path in places if path.exists()), None)


@dataclass(frozen=True)
class PythonFunction:
    predict: Callable[[Any], Any]
    # Where it has a signature of tensors.
    input_shape: tuple[int | None, ...] | None
    # The model of scikit-learn, XGBoost, LightGBM or CatBoost that it wraps, if it is of such a flavour.
    inner: Any


@mlflow_settings()
def python_function(folder: Path) -> PythonFunction:
    """Load a logged model through MLflow, which runs the model's code."""
    from mlflow.pyfunc import load_model

    with no_active_model():
        model = load_model(str(folder), suppress_warnings=True)
    schema = model.metadata.get_input_schema()
    spec = schema.inputs[0] if schema and schema.is_tensor_spec() else None

    @mlflow_settings()
    def predict(batch: Any) -> Any:
        # MLflow refuses even a conversion that loses nothing, such as from int64 to its `double`.
        if spec:
            batch = np.asarray(batch).astype(spec.type)
        elif schema and schema.has_input_names() and hasattr(batch, "columns"):
            types = zip(schema.input_names(), schema.numpy_types(), strict=True)
            batch = batch.astype({name: dtype for name, dtype in types if dtype.kind in "if" and name in batch})
        return model.predict(batch)

    shape = tuple(side if side > 0 else None for side in spec.shape) if spec else None
    inner = model.get_raw_model() if model.metadata.flavors.keys() & set(TABULAR_FLAVOURS) else None
    return PythonFunction(predict, shape, inner)
