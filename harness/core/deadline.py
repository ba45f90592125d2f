"""A time limit on all the work of a block. Whatever can take long asks here first, so no write is cut short."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Of the limits in force, the outermost first. The threads that ask a server share them.
_ends: list[float] = []


class TimeIsUp(BaseException):
    """The limit has come. Like Ctrl-C it is no `Exception`, which would be taken for a fault of the user's model."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    _ends.append(time.monotonic() + seconds)
    try:
        yield
    finally:
        _ends.pop()


def seconds_left(*, outermost: bool = False) -> float:
    """Return the time until the nearest limit or the outermost, which is infinite outside `time_limit`."""
    return max(0.0, min(_ends[:1] if outermost else _ends, default=math.inf) - time.monotonic())


def require_time(seconds: float = 0) -> None:
    """Raise `TimeIsUp` unless work that takes so long would end before the limit."""
    if seconds_left() <= seconds:
        raise TimeIsUp
