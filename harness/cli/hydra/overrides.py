"""One `key=value` of a command line. Hydra's parser reads it, once users' text is quoted to arrive as it was typed."""

import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from harness.core.attack_word import split_outside_brackets
from harness.core.errors import HarnessError
from harness.core.fields import spell, without_interpolation
from harness.core.prompts import PLACEHOLDERS, names_a_file

# Every job of a sweep is composed and checked before the first one runs.
MAX_JOBS = 10_000
# Their commas, spaces and `${` are part of the text.
PROMPT_KEYS = ("model.prompt", "model.system_prompt")
# Hydra would reject `Müller` or `runs (1)` here, and read `2026.10` as a number.
TEXT_KEYS = frozenset(
    {
        "store",
        "data_dir",
        "mlflow_experiment",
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
        *(f"dataset.{key}" for key in ("task", "split_by", "subset", "encoder", "schema")),
        "attack.path",
        "attack.alphabet",
        *(f"model.{key}" for key in ("path", "factory", "weights", "state", "version", "id")),
        *PROMPT_KEYS,
    }
)
# These lists may be written without brackets.
COMMA_LIST_KEYS = frozenset({"attacks", "by", "dataset.text", "dataset.classes", "model.classes"})
ATTACK_KEYS = ("attack", "attacks", "attack.stages")
TEXT_LIST_KEYS = frozenset({"models", "exclude", "out", "slices", "evade", "attack.stages", *COMMA_LIST_KEYS})

WORD = re.compile(r"(?P<prefix>~|\+{0,2})(?P<key>\w[\w./-]*)(=(?P<value>.*))?", re.ASCII | re.DOTALL)
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# One quoted string, or anything up to the next comma that is outside brackets.
ITEM = re.compile(rf"\s*({QUOTED}|(?:\[[^\]]*\]|[^,])*?)\s*(?:,|$)")
SWEEP_CALL = re.compile(r"((int|float|str|bool)\()?(choice|range|glob|interval|sort|shuffle|tag)\(")
# The functions whose arguments are users' text.
TEXT_CALL = re.compile(rf"\b(choice|glob)\(((?:{QUOTED}|[^()])*)\)")


@dataclass(frozen=True)
class Override:
    key: str
    # In Hydra's grammar. More than one makes a sweep. An interval has its ends, and a glob none until it is matched.
    values: tuple[str, ...]
    # As in `+key=value` and `~key`.
    adds: bool = False
    deletes: bool = False
    # A range or an interval as it was typed, from which a sweeper draws values of its own.
    distribution: str | None = None
    is_interval: bool = False
    glob: Glob | None = None


def parse_override(word: str, *, multirun: bool) -> Override:
    match = WORD.fullmatch(word)
    if not match or (match["value"] is None and match["prefix"] != "~"):
        raise HarnessError(
            f"Cannot read '{word}'. Write key=value, with the key in ASCII letters, digits, _ and -, "
            "and put quotes around a value with spaces or brackets."
        )
    key, value = match["key"], match["value"]
    is_text = key in TEXT_KEYS or key.startswith("tags.") or _is_text_list(key)
    if value is None:
        return Override(key, (), deletes=True)
    if not is_text:
        override = _parsed_by_hydra(word, key, value)
    elif SWEEP_CALL.match(value) and value.endswith(")"):
        if not multirun:
            raise HarnessError(
                f"{word} is a sweep. Add -m, or for text that looks like one, write {key}=\"'{value}'\"."
            )
        override = _parsed_by_hydra(word, key, _with_quoted_arguments(key, value), as_text=True)
    else:
        override = Override(key, _text_values(word, key, value, multirun=multirun))
    if (len(override.values) > 1 or override.glob) and not multirun:
        raise HarnessError(f"{word} has several values. Add -m to sweep over them, or put a list in [ ].")
    return replace(override, adds=match["prefix"].startswith("+"), deletes=match["prefix"] == "~")


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def unquote(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"":
        return value
    try:
        return str(value_of(value))
    except HydraException:
        return value


@cache
def value_of(text: str) -> Any:
    """What a value in Hydra's grammar stands for. Callers share the result, and must not change it."""
    return _parser().parse_override(f"key={text}").value()


def in_grammar(value: Any) -> str:
    """Spell a value in Hydra's grammar. This is the reverse of `value_of`."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{in_grammar(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(in_grammar, value))}]"
    return quote(value) if isinstance(value, str) else spell(value)


def without_float_noise(value: str) -> str:
    """Round a number such as the 0.30000000000000004 of range(0.1,0.4,0.1), which would name another model."""
    return repr(float(f"{float(value):.12g}")) if re.fullmatch(r"\d+\.\d{13,}(e-\d+)?", value) else value


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _parsed_by_hydra(word: str, key: str, value: str, *, as_text: bool = False) -> Override:
    try:
        parsed = _parser().parse_override(f"key={value}")
        if not parsed.is_sweep_override():
            return Override(key, (parsed.get_value_element_as_str(),))
        sweep = parsed.value()
        if isinstance(sweep, Glob):
            return Override(key, (), glob=sweep)
        if isinstance(sweep, IntervalSweep):
            return Override(key, (str(sweep.start), str(sweep.end)), distribution=value, is_interval=True)
        # Counted first, because Hydra lists a shuffled range whole.
        if isinstance(sweep, RangeSweep) and len(list(islice(sweep.range(), MAX_JOBS + 1))) > MAX_JOBS:
            raise HarnessError(f"{word} is beyond the limit of {MAX_JOBS:,} jobs in a sweep. Narrow the range.")
        if as_text and not _is_text_list(key):
            items = parsed.sweep_iterator()
            values = [in_grammar(item) if item is None else quote(_spelt(item)) for item in items]
        else:
            values = [without_float_noise(item) for item in parsed.sweep_string_iterator()]
        if values:
            return Override(key, tuple(values), distribution=value if parsed.is_range_sweep() else None)
    except HydraException:
        pass
    raise _unreadable(word)


def _spelt(item: Any) -> str:
    return item if isinstance(item, str) else without_float_noise(spell(item))


def _unreadable(word: str) -> HarnessError:
    return HarnessError(f"Cannot read {word}. Write one value, a list [a,b], or with -m a sweep a,b or range(0,5).")


def _text_values(word: str, key: str, value: str, *, multirun: bool) -> tuple[str, ...]:
    if key in PROMPT_KEYS and value:
        return tuple(_as_text(key, prompt) for prompt in _prompts(key, value, multirun=multirun))
    items = _split(key, value) if multirun or key == "attack" else [value]
    if any(SWEEP_CALL.match(item) and ")" not in item for item in items):
        # A comma has cut a function in two.
        raise _unreadable(word)
    if _is_text_list(key):
        is_sweep = len(items) > 1 and (key == "evade" or all(map(_is_bracketed, items)))
        lists = items if is_sweep else [value]
        return tuple(_as_text_list(key, text) for text in lists)
    if not any(items) and key != "attack" and not key.startswith("tags."):
        raise HarnessError(f"{key}= has no value. Give it one, or leave it out.")
    return tuple(_as_text(key, item) for item in items or [""])


def _prompts(key: str, value: str, *, multirun: bool) -> list[str]:
    """A comma separates prompts only where each is quoted, names a file, or in a sweep has its own placeholder."""
    items = _split(key, value)
    are_whole = [item == "null" or bool(re.fullmatch(QUOTED, item, re.DOTALL)) or names_a_file(item) for item in items]
    with_place = [PLACEHOLDERS[0] in item for item in items]
    if len(items) > 1 and (all(are_whole) or (multirun and all(with_place))):
        return items
    if multirun and sum(with_place) > 1:
        raise HarnessError(
            f"Nothing says which commas of {key} separate prompts. Put each prompt in quotes of its own, as in "
            f"{key}=\"'A, B: {{text}}','C: {{text}}'\", or in a .txt file."
        )
    return [value]


def _with_quoted_arguments(key: str, value: str) -> str:
    def argument_of_glob(text: str) -> str:
        keyword = next((name for name in ("include=", "exclude=") if text.startswith(name)), "")
        patterns = text.removeprefix(keyword)
        return keyword + (_as_text_list(key, patterns) if _is_bracketed(patterns) else quote(unquote(patterns)))

    def call(match: re.Match[str]) -> str:
        arguments = _split(key, match[2])
        if match[1] == "glob":
            quoted = [argument_of_glob(text) for text in arguments]
        else:
            as_value = _as_text_list if _is_text_list(key) else _as_text
            quoted = [as_value(key, text) for text in arguments]
        return f"{match[1]}({','.join(quoted)})"

    return TEXT_CALL.sub(call, value)


def _is_text_list(key: str) -> bool:
    return key in TEXT_LIST_KEYS or key.startswith("where.")


def _is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _as_text_list(key: str, text: str) -> str:
    if text == "null":
        return text
    if _is_bracketed(text):
        items = _split(key, text[1:-1])
    elif key in COMMA_LIST_KEYS:
        items = _split(key, text)
    else:
        items = [text]
    return f"[{','.join(quote(unquote(item)) for item in items)}]"


def _as_text(key: str, item: str) -> str:
    if key in PROMPT_KEYS and item != "null":
        return quote(without_interpolation(unquote(item) if re.fullmatch(QUOTED, item, re.DOTALL) else item))
    if key == "dataset.labels" and _is_bracketed(item):
        # One column for each label of a multi-label model.
        return _as_text_list(key, item)
    return item if item == "null" and key in TEXT_KEYS else quote(unquote(item))


def _split(key: str, text: str) -> list[str]:
    items = [item.strip() for item in split_outside_brackets(text, ",")] if key in ATTACK_KEYS else []
    # An attack's own word holds no single quotes, but Hydra's may be around it.
    if not items or any(item.startswith("'") for item in items):
        items = ITEM.findall(text)
    return [item for item in items if item]
