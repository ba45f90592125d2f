"""What the class of a built-in attack declares, read from its source.

Importing an attack imports torch, which takes seconds. Composing a command, its help and its completion need only the
settings, and a comparison only the version. So those are literals, or constants that hold one.
"""

import ast
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
# The default of a setting that has none, as Hydra writes it.
REQUIRED = "???"
ENTRY = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Declaration:
    """The attributes are those of `Attack`."""

    kind: str
    revision: int
    later_revisions: dict[str, dict[str, int]]
    library: str | None
    takes_any_samples: bool
    restarts_itself: bool
    lends_examples: bool
    request_keys: tuple[str, ...]
    norms: tuple[str, ...]
    # The default of each setting.
    defaults: dict[str, Any]
    # By each key under `Args` in the docstrings of the class and its bases.
    descriptions: dict[str, str]
    docstring: str


@cache
def declaration_of(path: str) -> Declaration:
    """Read the class at this dotted path. As in Python, it overrides what its bases declare."""
    values: dict[str, tuple[str, ast.expr | None]] = {}
    settings: list[str] = []
    descriptions: dict[str, str] = {}
    for stand_in in reversed(_stand_in(path).__mro__[:-1]):
        module, node = vars(stand_in)["source"]
        for line in node.body:
            if name := _name_set_by(line):
                values[name] = module, line.value
                if (
                    isinstance(line, ast.AnnAssign)
                    and "ClassVar" not in ast.unparse(line.annotation)
                    and name[0] != "_"
                ):
                    settings.append(name)
        docstring = ast.get_docstring(node) or ""
        descriptions |= entries(docstring, "Args")
    return Declaration(
        **{name: _value(*values[name]) for name in Declaration.__annotations__ if name in values},
        defaults={name: _value(*values[name]) for name in settings},
        descriptions=descriptions,
        docstring=docstring,
    )


def entries(docstring: str, section: str) -> dict[str, str]:
    """Return the text after each name in a section of a docstring, such as `Args`."""
    lines = docstring.partition(f"\n{section}:\n")[2].partition("\n\n")[0]
    return {name: " ".join(text.split()) for name, text in ENTRY.findall(lines)}


@cache
def _stand_in(path: str) -> type:
    """Return an empty class with the same bases, from which Python works out their order."""
    module, _, name = path.rpartition(".")
    node = _names_in(module)[name]
    assert isinstance(node, ast.ClassDef), f"{path} is no class"
    paths = (f"{_home_of(module, base.id)}.{base.id}" for base in node.bases if isinstance(base, ast.Name))
    return type(
        name, tuple(_stand_in(base) for base in paths if base.startswith("harness.")), {"source": (module, node)}
    )


def _value(module: str, node: ast.expr | None) -> Any:
    if isinstance(node, ast.Name):
        home = _home_of(module, node.id)
        constant = _names_in(home)[node.id]
        assert isinstance(constant, ast.Assign | ast.AnnAssign), f"{node.id} is no constant"
        return _value(home, constant.value)
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return getattr(declaration_of(f"{_home_of(module, node.value.id)}.{node.value.id}"), node.attr)
    if isinstance(node, ast.Tuple):
        return tuple(_value(module, item) for item in node.elts)
    return REQUIRED if node is None else ast.literal_eval(node)


def _home_of(module: str, name: str) -> str:
    """Return the module that defines a name which this module uses."""
    node = _names_in(module)[name]
    return str(node.module) if isinstance(node, ast.ImportFrom) else module


@cache
def _names_in(module: str) -> dict[str, ast.stmt]:
    """Return the statement that gives the module each of its classes, constants and imported names."""
    names: dict[str, ast.stmt] = {}
    for line in ast.parse((ROOT / f"{module.replace('.', '/')}.py").read_bytes()).body:
        if isinstance(line, ast.ImportFrom):
            names |= dict.fromkeys((alias.name for alias in line.names), line)
        elif name := line.name if isinstance(line, ast.ClassDef) else _name_set_by(line):
            names[name] = line
    return names


def _name_set_by(line: ast.stmt) -> str | None:
    target = line.targets[0] if isinstance(line, ast.Assign) else getattr(line, "target", None)
    return target.id if isinstance(target, ast.Name) else None
