"""A function on many items in a few threads, which end together at the first error or at Ctrl-C."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from harness.core.deadline import TimeIsUp

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stopped(Exception):
    """A thread gives up its item, because another has failed."""


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, stop: threading.Event
) -> list[Result]:
    """Return the results in the order of the items, or raise the first error once the calls under way have ended.

    `function` raises `Stopped` where it finds `stop` set. Ctrl-C sets that for good, and waits for no call, as a
    ThreadPoolExecutor would at exit.
    """
    waiting, taking = enumerate(items), threading.Lock()
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not stop.is_set():
                with taking:
                    if (taken := next(waiting, None)) is None:
                        return
                results[taken[0]] = function(taken[1])
            raise Stopped
        except (Exception, TimeIsUp) as error:
            errors.append(error)
            stop.set()

    others = [threading.Thread(target=work, daemon=True) for _ in range(threads - 1)]
    try:
        for thread in others:
            thread.start()
        work()
        for thread in others:
            thread.join()
    except BaseException:
        stop.set()
        raise
    if errors:
        stop.clear()
        raise errors[0]
    return [results[index] for index in range(len(results))]
