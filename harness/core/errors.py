"""The error a user can fix, and helpers that word it."""

import errno
import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from harness.core.redaction import without_secrets
from harness.core.visible import visible

MAX_CHOICES_SHOWN = 12
UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument", "invalid_key")


class HarnessError(Exception):
    """Bad input or missing evidence. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Incompatible(HarnessError):
    """Settings that are each valid but make no sense together. A sweep skips such a job."""


class NotInstalled(HarnessError):
    """Something optional is missing from this installation."""


def printable(text: str) -> str:
    """Text as a terminal or a log may get it."""
    return visible(without_secrets(text))


def suggest(typed: str, choices: Iterable[str]) -> str:
    """A sentence that points from a mistyped word to the valid ones."""
    options = sorted(set(choices))
    if not options:
        return "There are none."
    if close := get_close_matches(typed, options, n=1, cutoff=0.7):
        return f"Did you mean {close[0]}?"
    more = ", ..." if len(options) > MAX_CHOICES_SHOWN else "."
    return "Choose from: " + ", ".join(options[:MAX_CHOICES_SHOWN]) + more


def first_line(error: BaseException) -> str:
    """Secrets go before callers shorten it, since a part of one could not be told."""
    return without_secrets(next(iter(str(error).strip().splitlines()), type(error).__name__))


def described(error: BaseException) -> str:
    """Someone else's error in one short line. TorchScript and Keras put the cause below a traceback."""
    lines = [line.strip() for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines() if line.strip()]
    if lines and lines[0].startswith("The following operation failed"):
        cause = lines[-1]
    elif lines and lines[0].startswith("Exception encountered"):
        cause = lines[1] if len(lines) > 1 else lines[0]
    else:
        cause = first_line(error)
    return f"{type(error).__name__}: {without_secrets(cause)}"[:300]


def invalid_setting(error: ValidationError, prefix: str = "") -> HarnessError:
    """Pydantic's first complaint, in terms of the key that the user typed."""
    problem = error.errors()[0]
    key = setting_of(error, prefix)
    if problem["type"] in UNKNOWN_KEY:
        return HarnessError(f"There is no setting {key}. Add --help to see the settings.")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:
        return HarnessError(f"The settings are not valid: {reason}.")
    return HarnessError(f"{key}={problem['input']} is not valid: {reason}.")


def setting_of(error: ValidationError, prefix: str = "") -> str:
    """The key that Pydantic's first complaint is about."""
    problem = error.errors()[0]
    # Besides keys, a location holds positions in lists and the names of a union's types.
    parts = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
    if problem["type"] in UNKNOWN_KEY and problem["loc"][-1] not in parts[-1:]:
        # An unknown key can be any text.
        parts.append(str(problem["loc"][-1]))
    return (prefix + ".".join(parts)).removesuffix(".")


def is_full_disk(error: OSError) -> bool:
    # The second is what `tempfile` raises when no folder takes its trial file.
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "No usable temporary directory" in str(error)


@contextmanager
def full_disk_explained() -> Iterator[None]:
    """Explain a full disk, for writes that have no message of their own, such as those of libraries."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        file = error.filename or "a file"
        raise HarnessError(
            f"Cannot write {file} ({error.strerror}). Free some space, then run the same command again."
        ) from error


def imported(module: str, extra: str) -> Any:
    """A module that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise NotInstalled(
            f"This needs {error.name or module}, which does not import ({first_line(error)}). "
            f"In the harness's folder, install its extra: pip install '.[{extra}]'"
        ) from error
