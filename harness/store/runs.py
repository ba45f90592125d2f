"""A run as the harness sees it, and how that fits into the tags and parameters that MLflow allows."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from harness.core.visible import visible_line

FORMAT = 2
RESERVED_TAG_PREFIXES = ("harness.", "mlflow.")
DESCRIPTION_TAG = "mlflow.note.content"
# Runs that share this tag's value may be averaged.
GROUP_TAG = "harness.group"
# The widths of MLflow's columns. SQLite ignores them, and other databases refuse a longer value.
MAX_TAG_LENGTH = 8000
MAX_PARAM_LENGTH = 6000
MAX_NAME_LENGTH = 250
# These are read back, so a long one goes on in the tags KEY.2, KEY.3 and so forth.
JSON_TAGS = ("harness.record", "harness.checksums")


@dataclass(frozen=True)
class Run:
    id: str
    record: dict[str, Any]
    tags: dict[str, str]
    params: dict[str, str]
    name: str = ""
    started: float = 0
    ended: float = 0
    checksums: dict[str, str] = field(default_factory=dict)

    def has(self, **hashes: str) -> bool:
        return all(self.tags.get(f"harness.{key}") == value for key, value in hashes.items())


@dataclass(frozen=True)
class MetricPoint:
    key: str
    step: int
    value: float


@dataclass(frozen=True, kw_only=True)
class NewRun:
    """A run to write. The harness reads `record` back, and searches by `hashes`; the rest is for people."""

    kind: str
    name: str
    record: Mapping[str, Any]
    # Content gets a checksum here. A path is copied, and is for its owner to check.
    files: Mapping[str, bytes | Path]
    started: float
    ended: float | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @property
    def checksums(self) -> dict[str, str]:
        return {name: checksum(content) for name, content in self.files.items() if isinstance(content, bytes)}

    @property
    def points(self) -> list[MetricPoint]:
        """The values of each metric, at steps 0, 1, 2 and so forth."""
        return [
            MetricPoint(key, step, float(value))
            for key, values in self.metrics.items()
            for step, value in enumerate(values)
        ]

    @property
    def logged_name(self) -> str:
        return _fitted(visible_line(self.name), MAX_NAME_LENGTH)

    @property
    def logged_tags(self) -> dict[str, str]:
        # A copy brings along its original's tags. MLflow sets the one for the name itself.
        replaced = (*JSON_TAGS, "mlflow.runName")
        tags = {key: _fitted(value, MAX_TAG_LENGTH) for key, value in self.tags.items() if not key.startswith(replaced)}
        searchable = {"kind": self.kind, "format": str(FORMAT), **self.hashes}
        tags |= {f"harness.{key}": value for key, value in searchable.items()}
        for key, content in zip(JSON_TAGS, (self.record, self.checksums), strict=True):
            text = json.dumps(content)
            for number, start in enumerate(range(0, len(text), MAX_TAG_LENGTH), start=1):
                tags[_part_key(key, number)] = text[start : start + MAX_TAG_LENGTH]
        return tags

    @property
    def logged_params(self) -> dict[str, str]:
        """The keys of a user's options can hold characters that MLflow refuses."""
        return {
            _fitted(re.sub(r"[^\w. -]", "_", key), MAX_NAME_LENGTH): _fitted(value, MAX_PARAM_LENGTH)
            for key, value in self.params.items()
        }


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def format_of(tags: Mapping[str, str]) -> int:
    if not tags.get("harness.format", "").isdecimal():
        raise ValueError("its tag harness.format is missing or unreadable")
    return int(tags["harness.format"])


def json_tag(tags: Mapping[str, str], key: str) -> dict[str, Any]:
    """Read one of JSON_TAGS, joined from its parts."""
    parts = []
    for number in count(1):
        if _part_key(key, number) not in tags:
            break
        parts.append(tags[_part_key(key, number)])
    try:
        content = json.loads("".join(parts))
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise ValueError(f"its tag {key} is missing or unreadable")
    return content


def _part_key(key: str, number: int) -> str:
    return key if number == 1 else f"{key}.{number}"


def _fitted(text: str, length: int) -> str:
    """Fit a text to any database. Both ends of a long one stay, since a name ends in its attack and budget."""
    text = text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    if len(text) <= length:
        return text
    half = (length - len("...")) // 2
    return f"{text[:half]}...{text[-half:]}"
