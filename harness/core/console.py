"""What the harness prints: results on stdout, and status lines and progress bars on stderr."""

import logging
import math
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from harness.core.deadline import seconds_left
from harness.core.errors import printable
from harness.core.redaction import secrets_in_environment, without_values
from harness.core.visible import visible

logger = logging.getLogger("harness")

SECONDS_BETWEEN_LINES = 10


class _Bar(tqdm):  # type: ignore[misc]
    """A class of its own, so that these settings leave the caller's bars alone."""

    # The default is a semaphore between processes, which a worker that is stopped would leak with a warning.
    _lock = threading.RLock()
    # The monitor is a thread that would outlast the call.
    monitor_interval = 0

    def __str__(self) -> str:
        return f"{time_left_prefix()}{super().__str__()}"

    @property
    def format_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = super().format_dict
        return fields | {"ncols": fields["ncols"] and fields["ncols"] - len(time_left_prefix())}


class _BarAsLines:
    """A file for a bar in a log, which gets a line for each drawing and no carriage return."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)


class _StatusLines(logging.Handler):
    """A handler that writes through tqdm, so that a line does not break a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _Bar.write(printable(record.getMessage()), file=sys.stderr)


class _MadePrintable(logging.Handler):
    """Rewrites each record for the handlers that come after it. A logger's filter would miss its children's records."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), None


def show(result: object, end: str = "\n") -> None:
    """Commands print through this alone. No secret is told by its name here, since a slice may be `auth=basic`."""
    print(visible(without_values(str(result), secrets_in_environment())), end=end, flush=True)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show the harness's log on stderr and nowhere else. A level that the caller has set on its logger still holds."""
    handler = _StatusLines()
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def default_logging() -> Iterator[None]:
    """Set up logging for a call from Python. A program that has set up logging decides where the lines go."""
    if not logger.hasHandlers():
        with logging_to_stderr():
            yield
        return
    handler = _MadePrintable()
    logger.handlers.insert(0, handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def time_left_prefix() -> str:
    """Return what opens a line of progress under a time limit, and otherwise nothing."""
    left = seconds_left(outermost=True)
    return f"[{tqdm.format_interval(left)} to go] " if math.isfinite(left) else ""


def progress(description: str, total: float | None) -> Any:
    """A bar with the time left. It appears only on slow work, and as a rare line in a log file."""
    in_log = {"file": _BarAsLines(), "position": 0, "mininterval": SECONDS_BETWEEN_LINES}
    return _Bar(
        desc=printable(description),
        total=total,
        disable=not logger.isEnabledFor(logging.INFO),
        delay=1,
        leave=False,
        smoothing=0,
        miniters=0,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left" if total else None,
        **({"mininterval": 0.2} if sys.stderr.isatty() else in_log),
    )


@contextmanager
def native_stderr_silenced() -> Iterator[None]:
    """Hide what C++ code writes to stderr before its log level applies; show it if the block fails."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except Exception:
            captured.seek(0)
            os.write(original, captured.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
