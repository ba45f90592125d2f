"""A time limit on all the work of a block. Whatever can take long asks here first, so no write is cut short."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# The threads that ask a server share it.
_end = math.inf


class TimeIsUp(BaseException):
    """The limit has come. Like Ctrl-C it is no `Exception`, which would be taken for a fault of the user's model."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    global _end
    outer, _end = _end, min(_end, time.monotonic() + seconds)
    try:
        yield
    finally:
        _end = outer


def seconds_left() -> float:
    """Return the time until the limit, which is infinite outside `time_limit`."""
    return max(0.0, _end - time.monotonic())


def require_time(seconds: float = 0) -> None:
    """Raise `TimeIsUp` unless work that takes so long would end before the limit."""
    if seconds_left() <= seconds:
        raise TimeIsUp
