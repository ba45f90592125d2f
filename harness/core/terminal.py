"""The line of a terminal that shows what is being done. A thread draws it, so it moves during one long call too."""

import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tqdm import tqdm

# Work that ends sooner is never shown.
SECONDS_UNSEEN = 1
SECONDS_BETWEEN_DRAWINGS = 0.2
USUAL_WIDTH = 80


class OwnBar(tqdm):  # type: ignore[misc]
    """A class of its own, so that these settings leave the caller's bars alone."""

    # The default is a semaphore between processes, which a worker that is stopped would leak with a warning.
    _lock = threading.RLock()
    # The monitor is a thread that would outlast the call.
    monitor_interval = 0


class _Line:
    def __init__(self, cleanup: ExitStack) -> None:
        # Each bar by its id, with the time from which it may be seen. The innermost is last.
        self.bars: dict[int, tuple[Any, float]] = {}
        # A descriptor of its own stays on the terminal while a library's noise on stderr is hidden.
        self._file = os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding, errors="replace")
        cleanup.callback(self._close)
        # It is never updated. It takes the line below any bars of the caller.
        self._place = cleanup.enter_context(OwnBar(file=self._file, delay=math.inf, leave=False, disable=False))
        self._text = ""
        stop = threading.Event()
        drawer = threading.Thread(target=self._draw_until, args=[stop], daemon=True)
        drawer.start()
        cleanup.callback(drawer.join)
        cleanup.callback(stop.set)

    def show(self, text: str) -> None:
        if text != self._text:
            self._text = text
            self._place.display(text)
            # What another program or library writes then replaces the text, and does not follow it.
            print(end="\r", file=self._place.fp, flush=True)

    def _close(self) -> None:
        # The work is done by now, and a terminal that was closed meanwhile must not cost its result.
        with suppress(OSError):
            self._file.close()

    def _draw_until(self, stop: threading.Event) -> None:
        while not stop.wait(SECONDS_BETWEEN_DRAWINGS):
            # The terminal may have been closed.
            with OwnBar.get_lock(), suppress(OSError):
                if due := [bar for bar, start in self.bars.values() if start <= time.monotonic()]:
                    width = os.get_terminal_size(self._file.fileno()).columns or USUAL_WIDTH
                    due[-1].ncols = width - 1
                    self.show(str(due[-1]).ljust(width - 1))


_lines: list[_Line] = []


def _forget_the_drawer() -> None:
    """A forked process lacks the thread that draws, and would wait for ever if that held the lock."""
    OwnBar.set_lock(threading.RLock())
    _lines.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_the_drawer)


def has_terminal() -> bool:
    # An editor's shell may call itself a terminal and have no descriptor, and a windowed program has no stderr.
    with suppress(AttributeError, OSError):
        return bool(_lines) or (sys.stderr.isatty() and os.isatty(sys.stderr.fileno()))
    return False


@contextmanager
def on_terminal(bar: Any) -> Iterator[None]:
    """Show the bar in place of those around it, once the block has lasted a moment."""
    with ExitStack() as cleanup:
        with OwnBar.get_lock():
            if not _lines:
                _lines.append(_Line(cleanup))
                cleanup.callback(_lines.clear)
            line = _lines[0]
            line.bars[id(bar)] = bar, time.monotonic() + SECONDS_UNSEEN
        try:
            yield
        finally:
            with OwnBar.get_lock():
                del line.bars[id(bar)]
                if not line.bars:
                    line.show("")


@contextmanager
def line_cleared() -> Iterator[None]:
    """Keep the terminal's line empty while the block prints."""
    with OwnBar.get_lock():
        for line in _lines:
            line.show("")
        yield
