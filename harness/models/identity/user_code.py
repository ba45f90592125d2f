"""Importing a user's code, without letting two folders' `net.py` stand for each other."""

import ast
import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import takewhile
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, first_line, suggest
from harness.core.hashing import digest, file_digest
from harness.core.redaction import ADVICE, is_secret, looks_generated, secrets_in_environment, without_values
from harness.models.identity.installed import is_library_file, package_holding, packages_hash

# As in an assignment, a keyword argument, a default or a dictionary, also within a comment.
NAMED_LITERAL = re.compile(r"""(?<![\w-])([\w-]+)['"\]]*(?:: \w+)? ?[=:] ?['"]([^'"\s]+)['"]""")


@contextmanager
def importing_from(folders: Sequence[Path]) -> Iterator[None]:
    """Modules that come from these folders are read anew, and forgotten afterwards."""
    modules_before = set(sys.modules)
    wrote_no_bytecode = sys.dont_write_bytecode
    roots = [str(folder) for folder in folders]
    sys.path[:0] = roots
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        for name in sys.modules.keys() - modules_before:
            if _comes_from(name, folders):
                del sys.modules[name]
        for root in roots:
            sys.path.remove(root)


def _comes_from(module: str, folders: Sequence[Path]) -> bool:
    """Whether it was found directly in one of the folders, and not in a virtual environment below one."""
    # Asking a lazy module for an attribute could import more.
    file = getattr(sys.modules[module], "__dict__", {}).get("__file__")
    if not file:
        return False
    package = module.partition(".")[0]
    return any(file.startswith((f"{folder / package}{os.sep}", f"{folder / package}.py")) for folder in folders)


def named_object(module: str, name: str) -> Any:
    """Import `module`, and return its member `name`, which may be dotted."""
    found = importlib.import_module(module)
    try:
        return reduce(getattr, name.split("."), found)
    except AttributeError as error:
        defined = (key for key, value in vars(found).items() if getattr(value, "__module__", None) == module)
        raise HarnessError(f"{module} has no {name}. {suggest(name, defined)}") from error


def module_file(root: Path, module: str) -> Path | None:
    """The file under `root` that holds the module or package, if there is one."""
    if not module:
        return None
    stem = root.joinpath(*module.split("."))
    for file in (stem / "__init__.py", Path(f"{stem}.py")):
        if file.is_file():
            return file
    return None


def source_files(root: Path, module: str) -> list[Path]:
    """The module's file and those that it imports from under `root`, found without running any.

    The standard library's modulefinder fails on a package without __init__.py.
    """
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        parent = name.rpartition(".")[0]
        if parent:
            waiting.append(parent)
        file = module_file(root, name)
        if file and file not in found:
            found.add(file)
            waiting += _imported_by(file, list(file.parent.relative_to(root).parts))
    return sorted(found)


def package_files(file: Path) -> list[Path]:
    """Return the file with the rest of its package, if that is the user's to edit, as after `pip install -e`."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    return sorted(packages[-1].rglob("*.py")) if packages and not is_library_file(str(file)) else [file]


def code_hash(member: str, files: Sequence[Path]) -> str:
    """Hash what `source_hash` does, and the installed packages that hold those files or that they import."""
    sources = source_hash(member, files)
    imported = [name for file in files if file.suffix == ".py" for name in _imported_by(file, [""])]
    packages = packages_hash([*imported, *map(package_holding, files)])
    return digest(sources, packages)[:16] if packages else sources


def source_hash(member: str, files: Sequence[Path]) -> str:
    """A hash of the function or class called `member`, and of the files that its code is in."""
    return digest(member, [file_digest(file) for file in files])[:16]


def require_no_secrets_in_code(files: Iterable[Path]) -> None:
    """Code also gives such names to placeholders, so a key counts only if it looks generated."""
    known = secrets_in_environment()
    for file in files:
        for number, line in enumerate(file.read_text(encoding="utf-8", errors="replace").split("\n"), start=1):
            named = [(name, value) for name, value in NAMED_LITERAL.findall(line) if is_secret(name, value)]
            has_named = any("pass" in name.lower() or looks_generated(value, 12) for name, value in named)
            if has_named or without_values(line, known) != line:
                raise HarnessError(
                    f"Line {number} of {file} looks like it holds a secret, and a model's code is stored. {ADVICE}"
                )


def _imported_by(file: Path, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes(), file.name)
    except (SyntaxError, ValueError) as error:
        raise HarnessError(f"{file} is not valid Python: {first_line(error)}. Fix it.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            if node.module:
                base.append(node.module)
            yield from (".".join([*base, alias.name]) for alias in node.names)
