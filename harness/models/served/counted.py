"""A user's function may wrap an API that charges for each query, so its queries are counted like a server's."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch import Tensor

from harness.models.network import Network
from harness.models.served.traffic import DEFAULT_MAX_QUERIES, METERED_BATCH_SIZE, Counts, OutOfQueries

# They hear of every thread, since a function may send from a pool.
_LISTENERS: list[Callable[[], None]] = []


def is_function(network: Network) -> bool:
    return network.framework == "python" and callable(network.model)


def counted(network: Network, counts: Counts, max_queries: int | None) -> Network:
    """A function is metered under `max_queries`, or once it has used the network. Other models stay as they are."""
    if not is_function(network):
        return network

    def limit() -> int | None:
        return max_queries or (DEFAULT_MAX_QUERIES if network.load_id in counts.remote else None)

    def function(inputs: Tensor) -> Any:
        if refusal := counts.limited.refusal(len(inputs), limit()):
            raise OutOfQueries(f"{refusal} {counts.limited.text}")
        try:
            with _on_network_use(partial(counts.remote.add, network.load_id)):
                return network.function(inputs)
        finally:
            (counts.limited if limit() else counts.unlimited).count(len(inputs))

    if not limit():
        return replace(network, function=function)
    return replace(network, function=function, metered=True, padded=False, batch_size=METERED_BATCH_SIZE)


@contextmanager
def _on_network_use(listener: Callable[[], None]) -> Iterator[None]:
    _install_audit_hook()
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        _LISTENERS.remove(listener)


@cache
def _install_audit_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        # An address that is no tuple is a path, through which local processes talk.
        if event == "http.client.send" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
            for listener in _LISTENERS:
                listener()

    sys.addaudithook(hook)
