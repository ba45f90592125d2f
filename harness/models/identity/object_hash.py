"""A hash of all that a model in Python holds: its data, its code, and the files that it reads as it runs.

Pickle would not do. It stores a function by its name, and its bytes differ between equal objects.
"""

import dis
import hashlib
import inspect
import io
import logging
import os
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from harness.core.hashing import digest, file_digest
from harness.models.identity.installed import is_library_file, packages_hash
from harness.models.identity.tensor_parts import array_parts, module_parts, script_parts, tensor_parts

PLAIN = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    type(Ellipsis),
    torch.dtype,
    np.dtype,
    np.ufunc,
    range,
    slice,
)
# These decide no prediction, or only which random draw comes next.
IRRELEVANT = (
    *(type(threading.Lock()), type(threading.RLock()), logging.Logger, io.TextIOBase, weakref.ref, torch.device),
    *(random.Random, np.random.Generator, np.random.RandomState, torch.Generator),
)
# Python's audit events for asking another process.
REMOTE_EVENTS = ("socket.connect", "socket.sendto", "http.client.send", "subprocess.Popen", "os.system")
# Attributes in which a library caches a memory address, as scikit-learn's vectorisers do.
ADDRESSES = {"_stop_words_id"}
LIBRARIES = ("torch", "keras", "transformers", "timm")
_EVENTS: ContextVar[list[tuple[str, Any]] | None] = ContextVar("events", default=None)


class Unhashable(Exception):
    """Some of the model's state is out of Python's sight."""


@dataclass(frozen=True)
class Hashes:
    whole: str
    # Of the installed packages whose code it uses. `whole` has only the names of that code.
    packages: str | None


def object_hash(model: Any, run: Callable[[], object] | None = None) -> str:
    return hashes_of(model, run).whole


def hashes_of(model: Any, run: Callable[[], object] | None = None) -> Hashes:
    """`run` calls the model. It must have run once before, so that whatever it loads lazily is there."""
    files = files_read(run) if run else []
    hasher = _Hasher()
    try:
        hasher.add([model, files])
        if run:
            hasher.add_late_imports()
    except RecursionError as error:
        raise Unhashable("it is nested too deeply") from error
    return Hashes(f"{_libraries()}-{hasher.state.hexdigest()}", packages_hash([*hasher.modules, *hasher.imports]))


def files_read(run: Callable[[], object]) -> list[str]:
    """The hashes of the user's files that `run` reads. Raises Unhashable if it asks another process."""
    with _audited() as events:
        run()
    if any(event in REMOTE_EVENTS for event, _ in events):
        raise Unhashable("it asks another process")
    files = {file for event, file in events if event == "open" and _is_users_file(file)}
    return sorted(file_digest(Path(os.fsdecode(file))) for file in files)


@cache
def _libraries() -> str:
    """Another version of Python compiles other bytes, and one of a framework gives its layers other attributes."""
    versions = [
        list(sys.version_info[:2]),
        *([found.version for found in distributions(name=name)] for name in LIBRARIES),
    ]
    return digest(versions)[:8]


@contextmanager
def _audited() -> Iterator[list[tuple[str, Any]]]:
    _install_audit_hook()
    events: list[tuple[str, Any]] = []
    token = _EVENTS.set(events)
    try:
        yield events
    finally:
        _EVENTS.reset(token)


@cache
def _install_audit_hook() -> None:
    """Install the hook once only, since it cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        events = _EVENTS.get()
        if events is None:
            return
        if event in REMOTE_EVENTS or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            events.append((event, arguments[0]))

    sys.addaudithook(hook)


def _is_users_file(file: Any) -> bool:
    if isinstance(file, int):
        return False
    path = Path(os.fsdecode(file))
    # The system's pseudo-files have no size.
    return path.is_file() and path.stat().st_size > 0 and not is_library_file(str(path.absolute()))


def _is_from_library(definition: Any) -> bool:
    """The code of an installed package is known by its name."""
    name = definition.__name__ if isinstance(definition, ModuleType) else getattr(definition, "__module__", None)
    package = str(name).partition(".")[0]
    if package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return package != "__main__" and file is not None and is_library_file(file)


def _modules_of(value: Any) -> list[str]:
    """The modules that hold its code."""
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, IRRELEVANT):
        return []
    is_code = isinstance(value, type) or inspect.isroutine(value)
    return [str(getattr(value if is_code else type(value), "__module__", ""))]


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


def _constants_in(code: CodeType) -> Iterator[Any]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _constants_in(constant)
        else:
            yield constant


def _environment_read_by(code: CodeType, values: list[Any]) -> list[tuple[str, str]]:
    """The variables that the code may read: those whose names are among its constants or these values."""
    if not {"environ", "getenv"} & set(_names_in(code)):
        return []
    texts = {value for value in (*_constants_in(code), *values) if isinstance(value, str)}
    return [(name, value) for name, value in sorted(os.environ.items()) if name in texts]


class _Hasher:
    def __init__(self) -> None:
        self.state = hashlib.sha256()
        self.modules: set[str] = set()
        # What its functions import as they run.
        self.imports: list[str] = []
        # By id: the object's number, and the object, which keeps its id in use.
        self._seen: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, PLAIN):
            self.state.update(repr(value).encode(errors="backslashreplace") + b"\0")
        elif type(value) in (list, tuple):
            self.add(len(value))
            for item in value:
                self.add(item)
        elif id(value) in self._seen:
            self.add(f"object {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self.modules.update(_modules_of(value))
            if isinstance(value, CodeType):
                self.imports += [step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME"]
            self.add(self._parts(value))

    def add_late_imports(self) -> None:
        """The user's modules among them, which are no function's globals. Adding one can lengthen the list."""
        for name in self.imports:
            if name in sys.modules and not _is_from_library(sys.modules[name]):
                self.add(sys.modules[name])

    def _parts(self, value: Any) -> Any:
        if isinstance(value, IRRELEVANT):
            return None
        if isinstance(value, torch.Tensor):
            return tensor_parts(value)
        if isinstance(value, np.ndarray | np.generic):
            return array_parts(np.asarray(value))
        if isinstance(value, torch.jit.ScriptModule):
            return script_parts(value)
        if isinstance(value, torch.nn.Module):
            return module_parts(value)
        if hasattr(type(value), "_flatten_layers"):
            return _keras_parts(value)
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, ModuleType | type | FunctionType | MethodType | BuiltinFunctionType | CodeType):
            return _code_parts(value)
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget
        return _pickled_parts(value)


def _keras_parts(model: Any) -> Any:
    """Layers are named by a running number, so names are left out."""
    layers = []
    for layer in model._flatten_layers():
        if not _is_from_library(type(layer)):
            settings = {key: value for key, value in vars(layer).items() if isinstance(value, (*PLAIN, np.ndarray))}
        elif len(list(layer._flatten_layers())) == 1:
            settings = {key: repr(value) for key, value in layer.get_config().items()}
        else:
            settings = {}
        public = {key: value for key, value in settings.items() if key != "name" and not key.startswith("_")}
        layers.append([type(layer), public, vars(layer).get("_function")])
    return [layers, model.get_weights()]


def _code_parts(code: Any) -> Any:
    if isinstance(code, CodeType):
        return [code.co_code, code.co_consts, code.co_names]
    if isinstance(code, MethodType | BuiltinFunctionType):
        return [getattr(code, "__func__", code.__name__), code.__self__]
    if isinstance(code, FunctionType):
        enclosed = [cell.cell_contents for cell in code.__closure__ or ()]
        if _is_from_library(code) and is_library_file(code.__code__.co_filename):
            return [code.__module__, code.__qualname__, enclosed if "<locals>" in code.__code__.co_qualname else None]
        used = [code.__globals__[name] for name in _names_in(code.__code__) if name in code.__globals__]
        parts = [code.__code__, code.__defaults__, code.__kwdefaults__, enclosed, used]
        return [*parts, *_environment_read_by(code.__code__, [*enclosed, *used])]
    if _is_from_library(code):
        return [getattr(code, "__module__", None), code.__name__]
    members = {name: value for name, value in vars(code).items() if not _is_bookkeeping(name, value)}
    if isinstance(code, type) and issubclass(code, torch.nn.Module):
        # Its attributes show all that came of this, whatever globals it used.
        members.pop("__init__", None)
    return [getattr(code, "__bases__", None), members]


def _is_bookkeeping(name: str, value: Any) -> bool:
    """Whether Python itself keeps this member in a class or module."""
    return not isinstance(value, FunctionType) and (name.startswith("__") or name == "_abc_impl")


def _pickled_parts(value: Any) -> Any:
    """Return what the object would be pickled as."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception as error:
        raise Unhashable(f"it holds a {type(value).__name__}") from error
    if isinstance(reduced, str):
        # Pickle would store the name alone, and miss such state as the results that a cache keeps.
        if not _is_from_library(value):
            raise Unhashable(f"it uses {reduced}, whose state is hidden")
        return reduced
    return [_comparable(part) for part in reduced]


def _comparable(part: Any) -> Any:
    if isinstance(part, Iterator):
        return list(part)
    if type(part) is dict and part.keys() & ADDRESSES:
        return {name: value for name, value in part.items() if name not in ADDRESSES}
    return part
