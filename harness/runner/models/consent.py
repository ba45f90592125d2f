"""Code that this user has named once may run again from a store. Anyone else's needs trust=true."""

from contextlib import suppress
from pathlib import Path

from harness.core.hashing import digest
from harness.core.paths import cache_folder


def remember_consent(*code: object) -> None:
    """Note that the user has named this code. `code` is all that decides what runs, such as its files' hash."""
    with suppress(OSError):
        _consent_file(code).parent.mkdir(parents=True, exist_ok=True)
        _consent_file(code).touch()


def has_consent(*code: object) -> bool:
    return _consent_file(code).exists()


def _consent_file(code: tuple[object, ...]) -> Path:
    return cache_folder() / "trusted" / digest(*code)
