"""Telling a saved model's path from a stored model's name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.core.origin import SERVED
from harness.core.serving import Serving, is_url
from harness.store.base import Store
from harness.store.logged_models import is_logged_model
from harness.store.models import model_named

MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".onnx", ".joblib", ".pkl", ".ubj")
# Before a name on the Hugging Face hub.
HUB = "hf://"


def looks_like_a_path(text: str) -> bool:
    """What looks like a file is one even if it is missing, so that the error says so."""
    if text.startswith(HUB) or is_url(text):
        return True
    path = Path(text).expanduser()
    return is_logged_model(text) or path.suffix.lower() in MODEL_SUFFIXES or os.path.exists(path)  # noqa: PTH110 (never raises)


def is_saved_model(text: str, store: Store) -> bool:
    """A stored name wins."""
    return looks_like_a_path(text) and not model_named(store, text)


def settings_for(path: str, shared: Mapping[str, Any], paths: Sequence[str]) -> dict[str, Any]:
    """Where a file and a URL share their `model.*`, the keys for a server go to the URL alone."""
    if is_url(path) or not any(map(is_url, paths)):
        return dict(shared)
    return {key: value for key, value in shared.items() if key not in Serving.model_fields}


def saved_model_settings(path: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `model.*` for this file. With a factory among the settings, it holds the weights."""
    if is_url(path):
        return {**settings, "name": SERVED, "url": path}
    if path.startswith(HUB):
        return {**settings, "name": "huggingface", "path": path.removeprefix(HUB)}
    if settings.get("factory"):
        return {**settings, "name": "python", "weights": path}
    return {**settings, "name": "file", "path": path}
