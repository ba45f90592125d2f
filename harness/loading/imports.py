"""Importing a user's code, without letting two folders' `net.py` stand for each other."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from harness.errors import HarnessError, suggest


@contextmanager
def importing_from(folders: Sequence[Path]) -> Iterator[None]:
    """Modules that come from these folders are read anew, and forgotten afterwards."""
    known, roots, writes = set(sys.modules), [str(folder) for folder in folders], sys.dont_write_bytecode
    sys.path[:0], sys.dont_write_bytecode = roots, True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes
        for name in sys.modules.keys() - known:
            file = vars(sys.modules[name]).get("__file__") if hasattr(sys.modules[name], "__dict__") else None
            top = name.partition(".")[0]
            if file and any(
                file.startswith((str(folder / top / "_")[:-1], f"{folder / top}.py")) for folder in folders
            ):
                del sys.modules[name]
        for root in roots:
            sys.path.remove(root)


def named_object(module: str, name: str) -> Any:
    found = importlib.import_module(module)
    try:
        return reduce(getattr, name.split("."), found)
    except AttributeError as error:
        defined = (key for key, value in vars(found).items() if getattr(value, "__module__", None) == module)
        raise HarnessError(f"{module} has no {name}. {suggest(name, defined)}") from error
