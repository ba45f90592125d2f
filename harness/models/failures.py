"""Errors that a user's model raises, running out of memory among them, reported with their own cause."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from harness.core.dataset import shape_text
from harness.core.deadline import require_time
from harness.core.errors import HarnessError, described
from harness.models.identity.installed import is_library_file

Outputs = TypeVar("Outputs")
# Each framework and device has its own class or wording for it.
OUT_OF_MEMORY = re.compile(r"out ?of ?memory|MemoryError|ResourceExhausted|(can't|cannot|failed to) allocate", re.I)


class ModelFailure(HarnessError):
    """The model raised an error of its own."""


class UnreadableAnswer(ModelFailure):
    """A server took the input, and its reply holds no prediction for it."""


class ModelChanged(HarnessError):
    """Other weights have begun to answer behind a URL, so what is unfinished may be of either."""


def cause_of(error: BaseException) -> str:
    """The error in one line, with the last line of the user's own code that it passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).is_file() and not is_library_file(frame.filename):
            return f"{described(error)} ({Path(frame.filename).name}, line {frame.lineno})"
    return described(error)


def batch_shape(batch: Tensor) -> str:
    return shape_text(batch.shape)


def with_short_errors(
    function: Callable[[Tensor], Outputs], describe: Callable[[Tensor], str] = batch_shape
) -> Callable[[Tensor], Outputs]:
    def call(inputs: Tensor) -> Outputs:
        require_time()
        try:
            with memory_errors_explained():
                return function(inputs)
        except HarnessError:
            raise
        except Exception as error:
            raise ModelFailure(
                f"The model fails on a batch of {describe(inputs)}: {cause_of(error).rstrip('.')}. "
                "Check that it runs on such a batch by itself."
            ) from error

    return call


class OutOfMemory(HarnessError):
    """A smaller batch may still fit."""


@contextmanager
def memory_errors_explained() -> Iterator[None]:
    try:
        yield
    except HarnessError:
        raise
    except Exception as error:
        if not OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"):
            raise
        raise OutOfMemory(
            f"The memory ran out ({described(error)}). Set a smaller batch_size, or free some memory."
        ) from error
