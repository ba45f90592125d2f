"""Importing a user's code, without letting two folders' `net.py` stand for each other."""

import ast
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, first_line, suggest
from harness.core.hashing import digest, file_digest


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


def module_file(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None) if module else None


def source_files(root: Path, module: str) -> list[Path]:
    """The module's file and those that it imports from under `root`, found without running any.

    The standard library's modulefinder fails on a package without __init__.py.
    """
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        waiting += filter(None, [name.rpartition(".")[0]])
        if (file := module_file(root, name)) and file not in found:
            found.add(file)
            waiting += _imported_by(file, list(file.parent.relative_to(root).parts))
    return sorted(found)


def code_hash(member: str, files: Sequence[Path]) -> str:
    return digest(member, [file_digest(file) for file in files])[:16]


def _imported_by(file: Path, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes(), file.name)
    except (SyntaxError, ValueError) as error:
        raise HarnessError(f"{file} is not valid Python: {first_line(error)}. Mend it.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, each.name])) for each in node.names)
