"""Running out of memory, as a short error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from harness.core.errors import HarnessError, described

# Each framework and device has its own class or wording for it.
OUT_OF_MEMORY = re.compile(r"out ?of ?memory|MemoryError|ResourceExhausted|(can't|cannot|failed to) allocate", re.I)


class OutOfMemory(HarnessError):
    pass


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
