"""Keras's .keras and .h5 files, each read by the major version of Keras that wrote it."""

import json
import re
import zipfile
from pathlib import Path

import h5py

from harness.core.errors import HarnessError
from harness.models.loaders.tensorflow_graphs import from_keras
from harness.models.network import Network, untrusted
from harness.models.tensorflow import keras, placed_on

LAMBDA_LAYER = re.compile(r'"class_name":\s*"Lambda"')
NEEDS_ITS_CODE = ("No model config", "Could not locate", "Unknown layer", "Unknown activation")


def load_keras(path: Path, device: str, output: int | str | None, trusted: bool) -> Network:
    version, config = _version_and_config(path)
    runs_code = untrusted(f"{path.name} holds Python code in a Lambda layer")
    library = keras
    if version.startswith("2."):
        # Keras 3 cannot read many of its layers, and defines some activations differently.
        import tf_keras as library  # type: ignore[no-redef]

        # Its safe mode does not cover .h5 files.
        if not trusted and LAMBDA_LAYER.search(config):
            raise runs_code
    try:
        with placed_on(device):
            model = library.models.load_model(str(path), compile=False, safe_mode=not trusted)
    except (ValueError, TypeError) as error:
        if not trusted and "safe_mode" in str(error):
            raise runs_code from error
        if any(phrase in str(error) for phrase in NEEDS_ITS_CODE):
            raise HarnessError(
                f"{path.name} holds weights alone, or layers of your own. Name a function that builds the model: "
                f"model=python model.factory=net.py:build model.weights={path.name}"
            ) from error
        raise
    return from_keras(model, device, output)


def _version_and_config(path: Path) -> tuple[str, str]:
    """The config is JSON in one spelling, so that no escape can hide a layer's class."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            version, config = file.attrs.get("keras_version", ""), file.attrs.get("model_config", "{}")
    else:
        with zipfile.ZipFile(path) as archive:
            version, config = json.loads(archive.read("metadata.json"))["keras_version"], archive.read("config.json")
    return version.decode() if isinstance(version, bytes) else version, json.dumps(json.loads(config))
