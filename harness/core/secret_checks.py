"""Refusing secrets in what a run stores: its settings, and the code of a model's factory."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.redaction import holds_secret, is_secret, looks_generated, secrets_in_environment, without_values

# These are stored nowhere, have a check of their own, or hold the names of a user's columns.
UNCHECKED = ("store", "source", "target", "model.url", "model.token_env", "dataset.schema")
ADVICE = 'Put it in an environment variable, and have your code read os.environ["NAME"].'
# As in an assignment, a keyword argument, a default or a dictionary, also within a comment.
NAMED_LITERAL = re.compile(r"""(?<![\w-])([\w-]+)['"\]]*(?:: \w+)? ?[=:] ?['"]([^'"\s]+)['"]""")


def require_no_secrets(settings: Mapping[str, Any], advice: str = f"{ADVICE} If it is no secret, rename it.") -> None:
    known = secrets_in_environment()
    for key, value in _texts(settings, ""):
        if key not in UNCHECKED and holds_secret(key, value, known):
            raise HarnessError(f"{key} looks like a secret, and settings are stored and shown. {advice}")


def require_no_secrets_in_code(files: Iterable[Path]) -> None:
    """Code also gives such names to placeholders, so a key counts only if it looks generated."""
    known = secrets_in_environment()
    for file in files:
        for number, line in enumerate(file.read_text(encoding="utf-8", errors="replace").split("\n"), start=1):
            named = [(name, value) for name, value in NAMED_LITERAL.findall(line) if is_secret(name, value)]
            has_named = any("pass" in name.lower() or looks_generated(value, 12) for name, value in named)
            if has_named or without_values(line, known) != line:
                raise HarnessError(
                    f"Line {number} of {file} looks like it holds a secret, and a model's code is stored. {ADVICE}"
                )


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each text with its dotted key. A command line reads a password of digits as a number."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, f"{key}.{name}".removeprefix("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) or (type(value) is int and "pass" in key.lower()):
        yield key, str(value)
