"""Advice names keys as a command takes them. A caller in Python gets them as keywords instead."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from harness.core.attack_word import split_outside_brackets

_IN_SHELL = ContextVar("in_shell", default=False)
PLAIN_KEYS = "fill|settle|force|trust|details|out|attacks?|evade|dataset|baseline|by|device|max_[a-z_]+"
KEY = rf"(?:{PLAIN_KEYS}|(?:protocol|attack|model|dataset|where)\.[\w.]*\w)"
# A key is quoted for the shell, or else its value ends at a space, but for the sentence's own punctuation.
WORD = re.compile(rf"'({KEY})=([^']+)'|(?<![^\s(])({KEY})=(\S*?[^\s.,;:)]|\.\.\.)(?=[.,;:)]*(?:\s|$))")
WORDS = re.compile(rf"(?:{WORD.pattern})(?: (?:{WORD.pattern}))*")
# A whole command works as it is, in a shell, and a whole call in Python.
COMMAND = re.compile(r"\bharness[ .](?:evaluate|aggregate|card|train)\b")
MAPPINGS = {"attack": "attack_settings", "model": "model_settings", "dataset": "data_settings", "where": "where"}
PROTOCOL_KEYWORDS = {"protocol.samples": "samples", "protocol.repeats": "repeats", "protocol.seed": "protocol_seed"}
METHODS = {"details": "text(details={})", "out": "write({})"}


@contextmanager
def in_shell() -> Iterator[None]:
    token = _IN_SHELL.set(True)
    try:
        yield
    finally:
        _IN_SHELL.reset(token)


def for_caller(text: str) -> str:
    """Return the text with its keys as the caller would type them."""
    if _IN_SHELL.get():
        return text
    command = COMMAND.search(text)
    end = command.start() if command else len(text)
    return WORDS.sub(lambda words: ", ".join(map(_keyword, WORD.finditer(words[0]))), text[:end]) + text[end:]


def without_fill(text: str) -> str:
    """Return the text for a function or command that runs whatever is missing, and so has no `fill`."""
    return text.replace(" fill=true.", ".")


def _keyword(word: re.Match[str]) -> str:
    key, value = word[1] or word[3], _literal(word[2] or word[4])
    section, _, inner = key.partition(".")
    if inner and section in MAPPINGS:
        return f'{MAPPINGS[section]}={{"{inner}": {value}}}'
    return METHODS[key].format(value) if key in METHODS else f"{PROTOCOL_KEYWORDS.get(key, key)}={value}"


def _literal(value: str) -> str:
    if value.startswith("[") and value.endswith("]"):
        return f"[{', '.join(map(_literal, split_outside_brackets(value[1:-1], ',')))}]"
    if value in ("true", "false"):
        return value.capitalize()
    # A number, a quoted text, or what stands for one: dots, or a word in capitals.
    return value if re.fullmatch(r'\d+(\.\d+)?|".*"|\.\.\.|[A-Z]+', value) else json.dumps(value, ensure_ascii=False)
