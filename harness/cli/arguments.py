"""From the command line to Hydra overrides, with users' text arriving as it was typed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from harness.core.errors import HarnessError

# Every job of a sweep is composed and checked before the first one runs.
MAX_JOBS = 10_000
# Hydra would reject `Müller` or `runs (1)` here, and read `2026.10` as a number.
TEXT_KEYS = frozenset(
    {
        "store",
        "data_dir",
        "name",
        "table",
        "baseline",
        "candidate",
        "reproduce",
        "extend",
        "attack",
        "attack.source",
        "attack.published",
        "source",
        "target",
        "dataset",
        *(f"dataset.{key}" for key in ("path", "images", "labels", "corruption", "published")),
        *(f"model.{key}" for key in ("path", "factory", "weights", "state", "version")),
    }
)
# These lists may be written without brackets.
COMMA_LIST_KEYS = frozenset({"attacks", "by", "dataset.classes", "model.classes"})
TEXT_LIST_KEYS = frozenset({"models", "exclude", "out", "slices", "attack.stages", *COMMA_LIST_KEYS})
# One quoted string, or anything up to the next comma that is outside brackets.
ITEM = re.compile(r"""\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:\[[^\]]*\]|[^,])*?)\s*(?:,|$)""")


@dataclass(frozen=True)
class Override:
    """`values` are in Hydra's grammar. More than one makes a sweep."""

    key: str
    values: tuple[str, ...]


@dataclass
class Arguments:
    overrides: list[Override] = field(default_factory=list)
    help: bool = False
    show_config: bool = False
    config_dir: Path | None = None


def parse_arguments(words: Sequence[str]) -> Arguments:
    parsed = Arguments()
    multirun = any(word in ("-m", "--multirun", "hydra.mode=MULTIRUN") for word in words)
    remaining = iter(words)
    for word in remaining:
        if word in ("-h", "--help"):
            parsed.help = True
        elif word in ("-c", "--cfg"):
            parsed.show_config = True
            if next(remaining, None) != "job":
                raise HarnessError("--cfg shows a job's settings. Write: --cfg job")
        elif word.partition("=")[0] in ("-cd", "--config-dir"):
            folder = word.partition("=")[2] or next(remaining, "")
            parsed.config_dir = Path(folder).expanduser().absolute()
            if not folder or not parsed.config_dir.is_dir():
                raise HarnessError(
                    f"There is no folder '{folder}'. Give --config-dir the one that holds attack/ and the like."
                )
        elif word == "--dry-run":
            parsed.overrides.append(Override("dry_run", ("true",)))
        elif word not in ("-m", "--multirun", "--resolve", "--cfg=job"):
            parsed.overrides.append(parse_override(word, multirun=multirun))
    parsed.show_config |= "--cfg=job" in words
    return parsed


def parse_override(word: str, *, multirun: bool) -> Override:
    typed_key, equals, value = word.partition("=")
    key = typed_key.lstrip("+")
    if not equals or not re.fullmatch(r"\w[\w./-]*", key, re.ASCII):
        raise HarnessError(
            f"Cannot read '{word}'. Write key=value, with the key in ASCII letters, digits, _ and -, "
            "and put quotes around a value with spaces or brackets."
        )
    if key in TEXT_LIST_KEYS or key.startswith("where."):
        if value.startswith("[") and value.endswith("]"):
            items = _split(value[1:-1])
        else:
            items = _split(value) if key in COMMA_LIST_KEYS else [value]
        values = ["null" if value == "null" else "[" + ",".join(_as_text(key, item) for item in items) + "]"]
    elif key in TEXT_KEYS or key.startswith("tags."):
        items = _split(value) if multirun or key == "attack" else [value]
        if not any(items) and key != "attack" and not key.startswith("tags."):
            raise HarnessError(f"{key}= has no value. Give it one, or leave it out.")
        values = [_as_text(key, item) for item in items or [""]]
    else:
        values = _sweep_values(word, f"{key}={value}")
    if len(values) > 1 and not multirun:
        raise HarnessError(f"{word} has several values. Add -m to sweep over them, or put a list in [ ].")
    return Override(key, tuple(values))


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def unquote(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"":
        return value
    try:
        return str(value_of(value))
    except HydraException:
        return value


def value_of(text: str) -> Any:
    """What a value in Hydra's grammar stands for."""
    return OverridesParser.create().parse_override(f"key={text}").value()


def _as_text(key: str, item: str) -> str:
    return item if item == "null" and key in TEXT_KEYS else quote(unquote(item))


def _split(text: str) -> list[str]:
    return [item for item in ITEM.findall(text) if item]


def _sweep_values(word: str, override: str) -> list[str]:
    try:
        parsed = OverridesParser.create().parse_override(override)
        if not parsed.is_sweep_override():
            return [parsed.get_value_element_as_str()]
        # Counted first, because Hydra lists a shuffled range whole.
        sweep = parsed.value()
        if isinstance(sweep, RangeSweep) and len(list(islice(sweep.range(), MAX_JOBS + 1))) > MAX_JOBS:
            raise HarnessError(f"{word} is beyond the limit of {MAX_JOBS:,} jobs in a sweep. Narrow the range.")
        if parsed.is_discrete_sweep() and (values := list(parsed.sweep_string_iterator())):
            return [_without_float_noise(value) for value in values]
    except HydraException:
        pass
    raise HarnessError(f"Cannot read {word}. Write one value, a list [a,b], or with -m a sweep a,b or range(0,5).")


def _without_float_noise(value: str) -> str:
    """range(0.1,0.4,0.1) ends in 0.30000000000000004, which would name and identify another model."""
    return repr(float(f"{float(value):.12g}")) if re.fullmatch(r"\d+\.\d{13,}(e-\d+)?", value) else value
