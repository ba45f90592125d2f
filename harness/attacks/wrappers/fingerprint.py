"""What identifies an attack that was handed over in Python, so that a changed one never inherits stored results."""

import dis
import importlib.util
import json
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

import numpy as np

from harness.core.errors import described
from harness.core.hashing import digest
from harness.models.identity.installed import is_library_file
from harness.models.identity.object_hash import Unhashable, hashes_of


@dataclass(frozen=True)
class Fingerprint:
    hash: str
    # Why the attack cannot be hashed. `hash` is then one that no other run has.
    obstacle: str | None = None

    @classmethod
    def of(cls, *parts: Any) -> Self:
        """Hash the code of these objects, what it encloses, the globals that it uses, and their state."""
        try:
            hashes = hashes_of(parts)
            _require_no_late_imports(parts)
        except Unhashable as error:
            obstacle = str(error)
        except Exception as error:
            # Reading a user's object can run the user's code.
            obstacle = f"reading it raises {described(error)}"
        else:
            return cls(digest(*filter(None, (hashes.whole, hashes.packages)))[:16])
        return cls(f"unhashable-{uuid.uuid4().hex[:16]}", obstacle)

    def notes(self, label: str) -> tuple[str, ...]:
        if self.obstacle is None:
            return ()
        return (
            f"The attack {label} cannot be hashed, because {self.obstacle}. "
            "No other call reuses its results or is compared with them.",
        )


def recordable(value: Any) -> Any:
    """Return a setting as a record holds it.

    Of an object, only the type is shown, and the fingerprint covers the rest.
    """
    if isinstance(value, np.generic):
        value = value.item()
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return f"<{type(value).__name__}>"


def _require_no_late_imports(parts: tuple[Any, ...]) -> None:
    """A module that a function imports as it runs is no global, so the hash would miss an edit to it."""
    waiting = list(parts)
    seen: dict[int, Any] = {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if not isinstance(value, FunctionType):
            waiting += _members(value)
            continue
        waiting += [cell.cell_contents for cell in value.__closure__ or ()]
        if is_library_file(value.__code__.co_filename):
            continue
        for instruction in _instructions(value.__code__):
            if instruction.opname == "LOAD_GLOBAL":
                waiting.append(value.__globals__.get(instruction.argval))
            elif instruction.opname == "IMPORT_NAME" and not _is_installed(instruction.argval):
                raise Unhashable(f"{value.__name__} imports a module of yours as it runs, not at the top of its file")


def _members(value: Any) -> list[Any]:
    """Return where to look for more of the user's functions."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, ModuleType):
        return [] if _is_installed(value.__name__) else _attributes(value)
    if isinstance(value, type):
        return [] if _is_installed(value.__module__) else [*value.__bases__, *_attributes(value)]
    if _is_installed(type(value).__module__):
        return []
    return [type(value), getattr(value, "__dict__", None)]


def _attributes(namespace: ModuleType | type) -> list[Any]:
    """Return the attributes, without those that Python and pydantic keep in it."""
    members = vars(namespace).items()
    return [value for name, value in members if isinstance(value, FunctionType) or not name.startswith("__")]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_installed(module: str) -> bool:
    """Return whether it belongs to the standard library, an installed package or the harness. Nothing is imported."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return True
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
    else:
        spec = importlib.util.find_spec(package) if package else None
        file = spec.origin if spec else None
    return package != "__main__" and file is not None and is_library_file(file)
