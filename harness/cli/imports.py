"""Keeping the garbage collector away from the libraries that a command imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Import modules that stay until the process ends. No collection walks them, now, later or at exit.

    torch and MLflow make so many objects that those walks took a third of a short command. A cycle that exists when the
    block ends is never freed, so the block must come before any model is loaded.
    """
    modules, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # A process that runs many commands keeps collecting what the earlier ones left.
        if len(sys.modules) > modules:
            gc.freeze()
        if was_enabled:
            gc.enable()
