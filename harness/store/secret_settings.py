"""Refusing secrets in the settings that a run stores."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.core.errors import HarnessError
from harness.core.redaction import ADVICE, holds_secret, secrets_in_environment

# These are stored nowhere, have a check of their own, or hold the names of a user's columns.
UNCHECKED = ("store", "source", "target", "model.url", "model.token_env", "dataset.schema")


def require_no_secrets(settings: Mapping[str, Any], advice: str = f"{ADVICE} If it is no secret, rename it.") -> None:
    known = secrets_in_environment()
    for key, value in _texts(settings, ""):
        if key not in UNCHECKED and holds_secret(key, value, known):
            raise HarnessError(f"{key} looks like a secret, and settings are stored and shown. {advice}")


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield each text with its dotted key. A command line reads a password of digits as a number."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, f"{key}.{name}".removeprefix("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) or (type(value) is int and "pass" in key.lower()):
        yield key, str(value)
