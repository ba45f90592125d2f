"""What deterministic served models have answered, so that no input is paid for twice."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_BYTES = 200 * 10**6
# What Python takes for a key and an array, beside the values.
BYTES_PER_ANSWER = 400

_ANEW = ContextVar("anew", default=False)


@contextmanager
def asking_anew() -> Iterator[None]:
    """Let the block's queries reach the server, for a check that has to ask twice."""
    token = _ANEW.set(True)
    try:
        yield
    finally:
        _ANEW.reset(token)


class Answers:
    """The answers of all the models of a command. Where they take too much memory, the longest unused are dropped."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, NDArray[Any]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> NDArray[Any] | None:
        if key in self._kept:
            self._kept.move_to_end(key)
        return self._kept.get(key)

    def add(self, key: Hashable, answer: NDArray[Any]) -> None:
        self._kept[key] = answer
        self._bytes += answer.nbytes + BYTES_PER_ANSWER
        while self._bytes > MOST_BYTES:
            self._bytes -= self._kept.popitem(last=False)[1].nbytes + BYTES_PER_ANSWER


class Memory:
    """One model's part of the answers. The first answer to an input stands for the rest of the command."""

    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._owner = object()
        # It stays off for a random model, whose every draw counts.
        self.is_on = False

    def forget(self) -> None:
        self._owner = object()

    def outputs(self, samples: Iterable[bytes], ask: Callable[[list[int]], NDArray[Any]]) -> NDArray[Any]:
        """Return a row for each sample. `ask` gets the positions of those that are new, each of them once."""
        keys = [(self._owner, hashlib.sha256(sample).digest()) for sample in samples]
        if not self.is_on or _ANEW.get():
            return ask(list(range(len(keys))))
        known = {key: answer for key in keys if (answer := self._answers.get(key)) is not None}
        if new := {key: position for position, key in enumerate(keys) if key not in known}:
            for key, row in zip(new, ask(list(new.values())), strict=True):
                known[key] = np.array(row)
                self._answers.add(key, known[key])
        return np.stack([known[key] for key in keys])
