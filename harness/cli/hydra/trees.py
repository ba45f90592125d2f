"""Composed settings as plain dictionaries, and which of their keys may be set.

OmegaConf takes 30 ms to copy and resolve those of one job.
"""

import re
from collections.abc import Mapping
from typing import Any

from harness.core.fields import leaves, without_interpolation
from harness.domains.registry import TELLING_KEYS
from harness.domains.settings import DataSettings

Tree = dict[str, Any]
ABSENT: Any = object()
# A value that is one other key's, which is the only kind of interpolation that the built-in files use.
REFERENCE = re.compile(r"\$\{(\w+(?:\.\w+)*)\}")
MAX_REFERENCES_FOLLOWED = 10
# These describe a group's option. Changing one would leave a model under a name that belies it.
FIXED_PREFIXES = ("framework.", "dataset.", "model.name", "recipe.", "attack._target_")
DATA_KEYS = tuple(f"dataset.{key}" for key in DataSettings.model_fields if key not in ("name", "domain"))
# Under these, users make up their own keys.
OPEN_PREFIXES = ("tags.", "where.", "attack.options.", "model.options.")
# A key that makes sense with one option only chooses it.
IMPLIED = {
    **{f"dataset.{key}": ("dataset", domain.name) for key, domain in TELLING_KEYS.items()},
    "dataset.path": ("dataset", "file"),
    "model.factory": ("model", "python"),
    "model.weights": ("model", "python"),
    "model.url": ("model", "http"),
    "model.path": ("model", "file"),
}


class NeedsOmegaConf(Exception):
    """A value is missing, or holds more than a plain reference."""


def value_at(tree: Any, key: str) -> Any:
    """The value under a dotted key, or ABSENT."""
    for part in key.split("."):
        tree = tree.get(part, ABSENT) if isinstance(tree, Mapping) else ABSENT
    return tree


def with_value(tree: Tree, key: str, value: Any) -> Tree:
    """A copy that shares its other branches. ABSENT removes the key."""
    first, dot, rest = key.partition(".")
    if dot:
        branch = tree.get(first)
        value = with_value(branch if isinstance(branch, dict) else {}, rest, value)
    if value is ABSENT:
        return {name: branch for name, branch in tree.items() if name != first}
    return tree | {first: value}


def with_references_followed(tree: Tree) -> Tree:
    """A deep copy, resolved as OmegaConf would. Raises `NeedsOmegaConf` for anything but plain references."""

    def resolved(value: Any, followed: int) -> Any:
        if isinstance(value, dict):
            return {key: resolved(item, followed) for key, item in value.items()}
        if isinstance(value, list):
            return [resolved(item, followed) for item in value]
        if not isinstance(value, str) or ("${" not in value and value != "???"):
            return value
        reference = REFERENCE.fullmatch(value)
        target = value_at(tree, reference[1]) if reference else ABSENT
        if target is ABSENT or followed > MAX_REFERENCES_FOLLOWED:
            raise NeedsOmegaConf
        return resolved(target, followed + 1)

    return resolved(tree, 0)


def referenced_sections(settings: object) -> set[str]:
    """The top-level keys that interpolations anywhere in these settings refer to."""
    return set(re.findall(r"\$\{\s*(\w+)\s*[.}\[]", repr(settings)))


def literal(value: Any) -> Any:
    """A value in which OmegaConf finds no interpolation."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    return without_interpolation(value) if isinstance(value, str) else value


def keys_of(tree: Tree) -> frozenset[str]:
    """The dotted keys of these settings, and the open prefixes among them."""
    open_prefixes = {prefix for prefix in OPEN_PREFIXES if isinstance(value_at(tree, prefix[:-1]), dict)}
    return frozenset({*leaves(tree), *open_prefixes})


def is_settable(key: str) -> bool:
    return key in DATA_KEYS or not key.startswith(FIXED_PREFIXES)


def is_known(key: str, available: frozenset[str]) -> bool:
    if any(f"{key}.".startswith(prefix) for prefix in OPEN_PREFIXES if prefix in available):
        return True
    # A threshold is one value, or one under the name of each label.
    key = re.sub(r"^(model(\.\w+)?\.threshold)\.[^.]+$", r"\1", key)
    return key in available and is_settable(key)
