"""An attack as one word, `NAME[:KEY=VALUE...][@BUDGET]`. Whatever prints or reads an attack does so through here."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import yaml

from harness.core.errors import HarnessError

# These settings of an attack hold a name or a path, which stays text even if it looks like a number.
TEXT_SETTINGS = ("name", "source", "published", "path", "alphabet")
# Reports leave these settings out, since they would be long.
UNSHOWN_SETTINGS = ("grid", "path")
# Reports show this setting without its folder. Such a word means any folder, and its value is empty.
PUBLISHED = "published"
QUOTED = r'"(?:[^"\\]|\\.)*"'
NEEDS_QUOTES = re.compile(r"""[:@,\[\]{}"'$]|^\s|\s$|^$""")


@dataclass(frozen=True)
class AttackWord:
    """The parts of a word such as `fgsm@8/255`, `boundary:steps=500` or `corruption.fog@3`, each still as text."""

    label: str
    # By their dotted keys.
    settings: Mapping[str, str] = field(default_factory=dict)
    budget: str | None = None

    @classmethod
    def read(cls, text: str) -> Self:
        *heads, last = split_outside_brackets(text, "@")
        label, *pairs = split_outside_brackets("@".join(heads) if heads else last, ":")
        if not label or "@" in label or not all("=" in pair or pair == PUBLISHED for pair in pairs):
            raise HarnessError(f"Cannot read the attack {text}. Write it like fgsm@0.2 or boundary:steps=500.")
        settings = {key: _unquoted(value) for key, _, value in (pair.partition("=") for pair in pairs)}
        return cls(label, settings, last if heads else None)

    @classmethod
    def in_reports(cls, label: str, changed: Mapping[str, str], budget: str | None = None) -> Self:
        """The short word for an attack whose settings differ from their defaults in `changed`."""
        hidden = (*UNSHOWN_SETTINGS, PUBLISHED, *(["name"] if label.endswith(f".{changed.get('name')}") else []))
        settings = {key: value for key, value in changed.items() if key not in hidden}
        return cls(label, settings | ({PUBLISHED: ""} if PUBLISHED in changed else {}), budget)

    def __str__(self) -> str:
        head = ":".join([self.label, *(_pair(key, value) for key, value in self.settings.items())])
        return head if self.budget is None else f"{head}@{self.budget}"

    @property
    def values(self) -> dict[str, Any]:
        return {key: read_setting(key, text) for key, text in self.settings.items()}

    def with_name_as_setting(self) -> Self:
        """Return the word with `corruption.fog` spelt out as `corruption:name=fog`."""
        kind, dot, name = self.label.partition(".")
        return replace(self, label=kind, settings={"name": name, **self.settings}) if dot else self


def read_setting(key: str, text: str) -> Any:
    """The value of an attack's setting that was given as text."""
    if key in TEXT_SETTINGS:
        return text
    if text.lower() in ("true", "false", "null"):
        return json.loads(text.lower())
    for read in (int, float, json.loads):
        with suppress(ValueError):
            return read(text)
    if text.startswith(("[", "{")):
        # A command line needs no quotes in these, nor the space that YAML wants after a key.
        with suppress(yaml.YAMLError):
            return yaml.safe_load(re.sub(r"([{,]\s*\w+):(?![\w.]+=)", r"\1: ", text))
    return text


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split as `str.split` does, but not within brackets, braces or double quotes."""
    parts, depth = [""], 0
    for token in re.findall(f"{QUOTED}|.", text, re.DOTALL):
        depth = max(0, depth + (token in ("[", "{")) - (token in ("]", "}")))
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def _pair(key: str, value: str) -> str:
    if (key, value) == (PUBLISHED, ""):
        return key
    if NEEDS_QUOTES.search(value) and (key in TEXT_SETTINGS or not value.startswith("[")):
        # A dollar sign could begin an interpolation.
        value = json.dumps(value, ensure_ascii=False).replace("$", r"\u0024")
    return f"{key}={value}"


def _unquoted(value: str) -> str:
    with suppress(ValueError):
        return json.loads(value) if re.fullmatch(QUOTED, value) else value
    return value[1:-1]
