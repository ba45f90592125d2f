"""Telling a saved model's path from a stored model's name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.store.base import Store
from harness.store.logged_models import is_logged_model
from harness.store.models import model_named

MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".onnx", ".joblib", ".pkl", ".ubj")
# Before a name on the Hugging Face hub.
HUB = "hf://"


def looks_like_a_path(text: str) -> bool:
    """What looks like a file is one even if it is missing, so that the error says so."""
    if text.startswith(HUB):
        return True
    path = Path(text).expanduser()
    return is_logged_model(text) or path.suffix.lower() in MODEL_SUFFIXES or os.path.exists(path)  # noqa: PTH110 (never raises)


def is_saved_model(text: str, store: Store) -> bool:
    """A stored name wins."""
    return looks_like_a_path(text) and not model_named(store, text)


def saved_model_settings(path: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `model.*` for this file. With a factory among the settings, it holds the weights."""
    if path.startswith(HUB):
        return {**settings, "name": "huggingface", "path": path.removeprefix(HUB)}
    if settings.get("factory"):
        return {**settings, "name": "python", "weights": path}
    return {**settings, "name": "file", "path": path}
