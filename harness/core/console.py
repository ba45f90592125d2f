"""What the harness prints: results on stdout, and status lines and progress bars on stderr."""

import logging
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar
from weakref import WeakSet

from tqdm import tqdm

from harness.core.deadline import seconds_left
from harness.core.errors import printable
from harness.core.redaction import secrets_in_environment, without_values
from harness.core.terminal import SECONDS_UNSEEN, OwnBar, has_terminal, line_cleared, on_terminal
from harness.core.visible import visible

logger = logging.getLogger("harness")

SECONDS_BETWEEN_LINES = 10
# The activity around a whole command or call, for the work that has no name of its own.
WORKING = "Working"


class _Bar(OwnBar):
    """A bar that begins with the time that a limit leaves."""

    # It takes no line of a terminal for itself.
    _instances: ClassVar[WeakSet[Any]] = WeakSet()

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
        with line_cleared():
            OwnBar.write(printable(record.getMessage()), file=sys.stderr)


class _MadePrintable(logging.Handler):
    """Rewrites each record for the handlers that come after it. A logger's filter would miss its children's records."""

    def emit(self, record: logging.LogRecord) -> None:
        # The handlers that follow may write to the terminal, on an empty line.
        with line_cleared():
            record.msg, record.args = printable(record.getMessage()), None


def show(result: object, end: str = "\n") -> None:
    """Commands print through this alone. No secret is told by its name here, since a slice may be `auth=basic`."""
    with line_cleared():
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
        with logging_to_stderr(), activity(WORKING):
            yield
        return
    handler = _MadePrintable()
    logger.handlers.insert(0, handler)
    try:
        with activity(WORKING):
            yield
    finally:
        logger.removeHandler(handler)


def time_left_prefix() -> str:
    """Return what opens a line of progress under a time limit, and otherwise nothing."""
    left = seconds_left(outermost=True)
    return f"[{tqdm.format_interval(left)} to go] " if math.isfinite(left) else ""


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Any]:
    """Yield a bar with the time left. It appears only on slow work, and as a rare line in a log file."""
    bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left" if total else None
    with _shown(description, total, bar_format) as bar:
        yield bar


@contextmanager
def activity(description: str) -> Iterator[None]:
    """Show slow work of unknown length with a running clock, on a terminal alone. It also serves as a decorator."""
    with _shown(description, None, "{desc}... {elapsed}") if has_terminal() else nullcontext():
        yield


@contextmanager
def _shown(description: str, total: float | None, bar_format: str | None) -> Iterator[Any]:
    is_shown, in_log = logger.isEnabledFor(logging.INFO), not has_terminal()
    bar = _Bar(
        desc=printable(description),
        total=total,
        disable=not is_shown,
        file=_BarAsLines(),
        # On a terminal it only makes the text.
        delay=SECONDS_UNSEEN if in_log else math.inf,
        ascii=in_log or "utf" not in str(sys.stderr.encoding).lower(),
        mininterval=SECONDS_BETWEEN_LINES,
        position=0,
        leave=False,
        smoothing=0,
        miniters=0,
        bar_format=bar_format,
    )
    with bar, on_terminal(bar) if is_shown and not in_log else nullcontext():
        yield bar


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
