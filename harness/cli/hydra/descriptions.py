"""The one description of each key and option, which `--help` and the generated lists in docs/reference show.

- A key's description is the comment above it in its config file. `See FILE.yaml.` takes the one in that file.
- An option's description is the comment that its file begins with.
- A built-in attack describes itself and its settings in its docstring. See `Attack`.

A last sentence `Default: ...` stands in for a default that is worked out later, such as that of a null.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from harness.cli.hydra.trees import is_settable, value_at
from harness.core.fields import spell
from harness.core.paths import CONF
from harness.protocol.declaration import REQUIRED, declaration_of, entries
from harness.protocol.registry import defaults_of, domain_of_class, registered

# The options of other groups only give values to a command's own keys.
GROUPS_WITH_KEYS = ("dataset", "model")


@dataclass(frozen=True)
class Key:
    """The texts are Markdown."""

    name: str
    meaning: str
    # It is empty for a key that is simply unset.
    default: str
    # The config file that describes the key.
    file: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class AttackClass:
    path: str
    # None for an attack that belongs to no one domain.
    domain: str | None
    summary: str
    keys: list[Key]


def heading_of(file: Path) -> str:
    """Return the comment that a config file begins with."""
    return " ".join(_comments(iter(file.read_text(encoding="utf-8").splitlines())))


@cache
def keys_in(file: Path, prefix: str | None = None) -> list[Key]:
    """Return the keys that users may set in a built-in config file, and then those of the files that it includes."""
    if prefix is None:
        prefix = "" if file.parent == CONF else f"{'.'.join(file.parent.relative_to(CONF).parts)}."
    text = file.read_text(encoding="utf-8")
    settings, lines = yaml.safe_load(text), text.splitlines()
    includes = settings.pop("defaults", [])
    groups = {group: option for entry in includes if isinstance(entry, dict) for group, option in entry.items()}
    keys = []
    for typed, line in _leaves(yaml.compose(text)):
        name = prefix + typed.partition("@")[0]
        comment = " ".join(reversed(_comments(reversed(lines[:line]))))
        if other := re.fullmatch(r"See (\S+\.yaml)\.", comment):
            keys += [key for key in keys_in(CONF / other[1]) if key.name == name]
        elif is_settable(name):
            value = groups[typed] if typed in groups else value_at(settings, typed)
            keys.append(replace(_key(name, comment, value), file=file))
    for entry in includes:
        included, _, package = str(entry).strip("/").partition("@")
        if (other_file := CONF / f"{included}.yaml").exists():
            keys += keys_in(other_file, prefix if package in ("", "_here_") else f"{package}.")
    return keys


def attack_classes(kind: str) -> tuple[list[Key], list[AttackClass]]:
    """Return the keys that all of an attack's classes share, and each class with its other keys."""
    classes = [attack_class(path) for path in registered()[kind]]
    shared = [key for key in classes[0].keys if len(classes) > 1 and all(key in each.keys for each in classes)]
    return shared, [replace(each, keys=[key for key in each.keys if key not in shared]) for each in classes]


def attack_class(path: str) -> AttackClass:
    declared = declaration_of(path)
    keys = []
    for name, default in defaults_of(declared).items():
        # conf/evaluate.yaml describes these two for the attacks that add nothing.
        if name in ("eps", "curve") and name not in declared.descriptions:
            continue
        key = _key(f"attack.{name}", declared.descriptions.get(name, ""), default)
        if name == "norm":
            choices = ", ".join(f"`{norm}`" for norm in declared.norms)
            key = replace(key, meaning=f"{key.meaning} {'One of' if len(declared.norms) > 1 else 'Only'} {choices}.")
        keys.append(key)
    keys += [Key(f"attack.name={kind}", text, "") for kind, text in entries(declared.docstring, "Kinds").items()]
    return AttackClass(path, domain_of_class(path), " ".join(declared.docstring.split("\n\n")[0].split()), keys)


def _key(name: str, description: str, value: Any) -> Key:
    meaning, _, default = description.partition(" Default: ")
    if not default and value not in (None, "", [], {}):
        default = "required" if value == REQUIRED else f"`{spell(value)}`"
    return Key(name, meaning, default.removesuffix("."))


def _comments(lines: Iterator[str]) -> list[str]:
    """Return the texts of the comments that these lines begin with."""
    return [line.strip().removeprefix("# ") for line in takewhile(lambda line: line.lstrip().startswith("#"), lines)]


def _leaves(node: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Yield each dotted key with the index of its line. A group in the list `defaults` counts as a key."""
    for key, value in node.value:
        if key.value == "defaults":
            yield from (leaf for entry in value.value if isinstance(entry, yaml.MappingNode) for leaf in _leaves(entry))
        elif isinstance(value, yaml.MappingNode) and not value.flow_style:
            yield from _leaves(value, f"{prefix}{key.value}.")
        else:
            yield prefix + key.value, key.start_mark.line
