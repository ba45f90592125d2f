"""Status lines and progress bars. Both go to stderr, which leaves stdout to results."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

# Its default is a semaphore between processes, which a worker that is stopped would leak with a warning.
tqdm.set_lock(threading.RLock())


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(description: str, total: float | None) -> Any:
    """A bar with the time left. It appears only on slow work, and redraws rarely in a log file."""
    return tqdm(
        desc=description,
        total=total,
        delay=1,
        leave=False,
        smoothing=0,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left" if total else None,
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
