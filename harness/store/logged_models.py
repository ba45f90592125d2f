"""Models that users logged with MLflow's own flavours."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, first_line
from harness.store.base import Store
from harness.store.environment import global_tracking_uri, mlflow_settings, no_active_model
from harness.store.location import without_credentials

# By flavour: where it keeps a file that the harness can load itself.
NATIVE_FILES = {
    "pytorch": ("data/model.pt2", "data/model.pth"),
    "keras": ("data/model.keras", "data/model"),
    "tensorflow": ("data/model.keras", "data/model.h5", "data/model", "tf2model"),
    "onnx": ("model.onnx",),
}


def is_logged_model(text: str) -> bool:
    # Unlike Path.is_file, this takes text that is too long to be a path.
    is_folder = os.path.isfile(Path(text, "MLmodel").expanduser())  # noqa: PTH113
    return is_folder or bool(re.match(r"(models|runs|mlflow-artifacts):/", text))


@mlflow_settings()
def fetched(uri: str, store: Store, scratch: Path) -> Path:
    """The model's folder. A URI is looked up in the store, then on MLFLOW_TRACKING_URI's server."""
    if Path(uri).expanduser().is_dir():
        return Path(uri).expanduser().absolute()
    from mlflow.artifacts import download_artifacts

    servers = [store.location.uri] if store.exists and store.persistent else []
    if tracking_uri := os.environ.get("MLFLOW_TRACKING_URI"):
        servers.append(tracking_uri)
    cause = "there is no store"
    for server in servers:
        try:
            # MLflow looks a logged model's id up on its global URI, whatever it is passed.
            with global_tracking_uri(server):
                return Path(download_artifacts(uri, dst_path=str(scratch), tracking_uri=server, registry_uri=server))
        except Exception as error:
            cause = without_credentials(first_line(error))[:200]
    raise HarnessError(f"Cannot fetch {uri} ({cause}). Set MLFLOW_TRACKING_URI or store to where it was logged.")


def native_file(folder: Path) -> Path | None:
    """None for a model that only MLflow can load."""
    import yaml

    if not (folder / "MLmodel").is_file():
        raise HarnessError("The artifact is no MLflow model, since it has no MLmodel file. Name the model's own URI.")
    flavours = yaml.safe_load((folder / "MLmodel").read_text(encoding="utf-8")).get("flavors", {})
    places = (folder / place for flavour in flavours for place in NATIVE_FILES.get(flavour, ()))
    return next((path for path in places if path.exists()), None)


@mlflow_settings()
def python_function(folder: Path) -> tuple[Callable[[Any], Any], tuple[int | None, ...] | None]:
    """The model's `predict`, and the shape of its input if it has a signature. This runs the model's code."""
    from mlflow.pyfunc import load_model

    with no_active_model():
        model = load_model(str(folder), suppress_warnings=True)
    schema = model.metadata.get_input_schema()
    spec = schema.inputs[0] if schema and schema.is_tensor_spec() else None

    @mlflow_settings()
    def predict(batch: Any) -> Any:
        return model.predict(batch.astype(spec.type) if spec else batch)

    if spec is None:
        return predict, None
    return predict, tuple(side if side > 0 else None for side in spec.shape)
