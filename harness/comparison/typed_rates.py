"""Success rates typed in from a paper: which cells are models, attacks and rates, and in what unit."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import numpy as np

from harness.data.sheet import Line, number_in, plain_word, read_sheet
from harness.errors import HarnessError, first_line, suggest
from harness.metrics.intervals import Floats

ATTACK_HEADER = re.compile(r"attacks?( name)?")
MODEL_HEADER = re.compile(r"(models?|names?|model name|frameworks?|networks?|architectures?|defen[cs]es?)")
RATE_HEADER = re.compile(r"(attack )?(success( rates?)?|rates?|asr|sr|s|values?|percent)( mean)?")
# Numbers that stand beside success rates in papers, and would distort R if taken for an attack.
NOT_AN_ATTACK = re.compile(
    r"(clean|natural|r|rank|seed|year|n|samples|epochs|params|parameters|id|index|no|eps|epsilon|budget"
    r"|mean|average|avg|total|sum|std|unnamed \d+|)|.*\b(accuracy|acc)\b.*"
)
SUMMARY_ROW = re.compile(r"mean|average|avg|total|sum|grand total")


@dataclass(frozen=True)
class TypedRates:
    source: str
    models: list[str]
    # Per attack, a fraction for each model.
    rates: dict[str, Floats]
    notes: list[str]

    def narrowed(self, models: Sequence[str], exclude: Sequence[str], attacks: Sequence[str]) -> Self:
        kept = (_matching(models, self.models) or set(self.models)) - _matching(exclude, self.models)
        if not kept:
            raise HarnessError("exclude removes every chosen model. Exclude fewer.")
        rows = [index for index, name in enumerate(self.models) if name in kept]
        labels = _matching(attacks, list(self.rates)) or self.rates.keys()
        rates = {label: values[rows] for label, values in self.rates.items() if label in labels}
        return replace(self, models=[self.models[index] for index in rows], rates=rates)


@dataclass(frozen=True)
class _Entry:
    line: int
    model: str
    attack: str
    text: str
    heading: str


def read_rates(path: Path) -> TypedRates:
    """Wide (a row a model, a column an attack, or the other way round) or long (model, attack, rate)."""
    try:
        if not (sheet := read_sheet(path, re.compile(f"{MODEL_HEADER.pattern}|{ATTACK_HEADER.pattern}"))):
            raise ValueError("no table found. Write a header such as model,fgsm,boundary and then a row per model.")
        notes = [f"Read as a footnote, not as a model: {each}" for each in sheet.footnotes]
        header, rows = sheet.header, sheet.rows
        is_long = all(any(map(kind.fullmatch, map(plain_word, header))) for kind in (ATTACK_HEADER, RATE_HEADER))
        entries = _long(header, rows) if is_long else _wide(header, rows)
        ignored = {entry.attack for entry in entries if NOT_AN_ATTACK.fullmatch(plain_word(entry.attack))}
        ignored |= {entry.model for entry in entries if SUMMARY_ROW.fullmatch(plain_word(entry.model))}
        entries = [entry for entry in entries if not ignored & {entry.attack, entry.model}]
        if named := sorted(filter(None, ignored)):
            notes.append(f"Left out of R, since they are not success rates of a model: {', '.join(named)}.")
        return TypedRates(path.name, *_by_attack(entries), notes)
    except (ValueError, csv.Error) as error:
        raise HarnessError(f"{path}: {first_line(error)}") from error
    except OSError as error:
        raise HarnessError(f"Cannot read {path} ({error.strerror}). Set table to a CSV file.") from error


def _matching(patterns: Sequence[str], names: list[str]) -> set[str]:
    found = set()
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise HarnessError(f"The table has no {pattern}. {suggest(pattern, names)}")
        found.update(matches)
    return found


def _is_figure(cell: str) -> bool:
    """Also one that cannot be read, such as `44 ± 2`, which must be refused and not taken for a remark."""
    return bool(re.match(r"[-+<>~.,≈ ]*\d", cell))


def _text_columns(header: list[str], rows: list[Line]) -> list[int]:
    """Those that name a row. Beside a column headed `model` or the like, remarks are not part of the name."""
    columns = [
        index
        for index, heading in enumerate(header)
        if any(row.cells[index] for row in rows)
        and (MODEL_HEADER.fullmatch(plain_word(heading)) or not any(_is_figure(row.cells[index]) for row in rows))
        and not all(re.fullmatch(r"|[-–—?]|n/?a|nan", row.cells[index].lower()) for row in rows)
    ]
    if not columns and plain_word(header[0]) not in ("", "seed", "id"):
        raise ValueError("no column names the models. Add one headed model.")
    return columns or [0]


def _row_names(header: list[str], rows: list[Line], columns: list[int], apart: list[str]) -> list[str]:
    """As few columns as tell the rows apart, those headed like a model first."""
    preferred = [index for index in columns if MODEL_HEADER.fullmatch(plain_word(header[index]))] or columns[:1]
    for used in (preferred, columns):
        names = [" ".join(filter(None, (row.cells[index] for index in used))) for row in rows]
        if len(set(zip(names, apart, strict=True))) == len(rows):
            break
    return names


def _long(header: list[str], rows: list[Line]) -> list[_Entry]:
    attack, rate = (
        next(index for index, heading in enumerate(header) if kind.fullmatch(plain_word(heading)))
        for kind in (ATTACK_HEADER, RATE_HEADER)
    )
    columns = [index for index in _text_columns(header, rows) if index not in (attack, rate)]
    if not columns:
        raise ValueError("it has attack and rate columns, but none for the model. Add one headed model.")
    rows = [row for row in rows if not any(SUMMARY_ROW.fullmatch(plain_word(cell)) for cell in row.cells)]
    spellings: dict[str, str] = {}
    attacks = [spellings.setdefault(row.cells[attack].casefold(), row.cells[attack]) for row in rows]
    if "" in attacks:
        raise ValueError(f"line {rows[attacks.index('')].number} names no attack. Fill it in.")
    return [
        _Entry(row.number, name, label, row.cells[rate], header[rate])
        for row, label, name in zip(rows, attacks, _row_names(header, rows, columns, attacks), strict=True)
    ]


def _wide(header: list[str], rows: list[Line]) -> list[_Entry]:
    columns = _text_columns(header, rows)
    names = _row_names(header, rows, columns, [""] * len(rows))
    transposed = any(ATTACK_HEADER.fullmatch(plain_word(header[index])) for index in columns)
    entries = []
    for index, heading in enumerate(header):
        if index in columns or not (heading or any(row.cells[index] for row in rows)):
            continue
        if not heading and index > 0:
            raise ValueError(f"column {index + 1} has rates but no heading. Name its attack.")
        for row, name in zip(rows, names, strict=True):
            model, attack = (heading, name) if transposed else (name, heading)
            label = re.sub(r"\s*[(\[]?(in )?%[)\]]?$", "", attack)
            entries.append(_Entry(row.number, model, label, row.cells[index], f"{attack} {header[columns[0]]}"))
    return entries


def _by_attack(entries: list[_Entry]) -> tuple[list[str], dict[str, Floats]]:
    if not entries:
        raise ValueError("it holds no success rates. Add a column per attack; accuracies cannot stand in.")
    for entry in entries:
        if not entry.model:
            raise ValueError(f"line {entry.line} names no model. Fill it in.")
    values = dict(zip(((each.attack, each.model) for each in entries), _fractions(entries), strict=True))
    if len(values) < len(entries):
        attack, model = Counter((each.attack, each.model) for each in entries).most_common(1)[0][0]
        raise ValueError(f"{model} has more than one rate for {attack}. Keep one, or rename one.")
    models = list(dict.fromkeys(entry.model for entry in entries))
    attacks = list(dict.fromkeys(entry.attack for entry in entries))
    for attack in attacks:
        for model in models:
            if (attack, model) not in values:
                raise ValueError(f"{model} has no rate for {attack}. R needs one for every model and attack.")
    return models, {attack: np.array([values[attack, model] for model in models]) for attack in attacks}


def _fractions(entries: list[_Entry]) -> list[float]:
    """Plain numbers are percentages if a heading says so or any is above 1, and fractions otherwise."""
    numbers = []
    for entry in entries:
        if not (number := number_in(entry.text)):
            cell = f"'{entry.text}'" if entry.text else "an empty cell"
            raise ValueError(
                f"line {entry.line} has {cell} for {entry.model} under {entry.attack}. Write a rate such as 12.5%."
            )
        numbers.append(number)
    pairs = list(zip(entries, numbers, strict=True))
    plain = [(entry, value) for entry, (value, signed) in pairs if not signed and "%" not in entry.heading]
    in_percent = any(value > 1 for _, value in plain)
    signed_attacks = {entry.attack for entry, (_, signed) in pairs if signed}
    for entry, value in plain:
        if not in_percent and value > 0 and entry.attack in signed_attacks:
            raise ValueError(
                f"line {entry.line} has {entry.text} among percentages, which could mean {value:g}% or "
                f"{100 * value:g}%. Add its percent sign."
            )
    fractions = []
    for entry, (value, signed) in pairs:
        fraction = value / 100 if signed or in_percent or "%" in entry.heading else value
        if not 0 <= fraction <= 1:
            raise ValueError(f"line {entry.line} has {entry.text} under {entry.attack}. A rate is 0% to 100%.")
        fractions.append(round(fraction, 12))
    return fractions
