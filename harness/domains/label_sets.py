"""The labels of multi-label data: a 0/1 matrix, a column for each label, or cells that list each sample's labels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import LabelSets
from harness.core.errors import HarnessError, suggest
from harness.core.source import DataSource
from harness.domains.class_names import SORTED, listed_classes, whole_number
from harness.domains.labels import Labels
from harness.domains.model_classes import same_name
from harness.domains.tabular.records import Records, cell_text, is_missing

MAX_LABELS = 10_000
SEPARATOR = re.compile(r"[,;|]")
# A list, a tuple or a set, as Python, NumPy or JSON writes one into a cell.
BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}|set\((.*)\)", re.DOTALL)
QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
TRUTH_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}
FORMS = "Give a 0/1 matrix with a column for each label, or each sample's labels as names, as in toxic,insult."


def label_sets_in(records: Records, columns: Sequence[str], source: DataSource, title: str) -> Labels:
    """Read the columns that `dataset.labels` lists, or else the cells of the one column."""
    given = {name: records.columns[name] for name in columns} if source.label_columns else records.columns[columns[0]]
    return read_label_sets(given, records.places, source, title)


def read_label_sets(given: Any, places: Sequence[str] | int, source: DataSource, title: str) -> Labels:
    """Read an array, a sparse matrix, a DataFrame, columns by name, or one cell a sample.

    `places` are what errors call the samples, or their number.
    """
    places = [f"sample {row}" for row in range(places)] if isinstance(places, int) else places
    given = given.toarray() if hasattr(given, "toarray") else given
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        headings = [cell_text(heading) for heading in getattr(given, "columns", given)]
        columns = [_as_list(given[heading]) for heading in getattr(given, "columns", given)]
        rows: list[Any] = list(zip(*columns, strict=True))
    else:
        headings, rows = [], _as_list(given)
    if len(rows) != len(places):
        raise HarnessError(f"{title} has {len(places):,} samples and labels for {len(rows):,}. {FORMS}")
    is_matrix = bool(headings) or getattr(given, "ndim", 1) > 1
    if not is_matrix:
        rows = [_entries(cell) for cell in rows]
        is_matrix = len({len(row) for row in rows}) == 1 < len(rows[0]) and None not in _bits(rows).values()
    sets = _from_matrix(rows, headings, places, source, title) if is_matrix else _from_lists(rows, source, title)
    are_named = any(whole_number(name) is None for name in sets.names)
    wrong = (f"{name} wrong" if are_named else f"label {name} wrong" for name in sets.names)
    needs_order = are_named and not (is_matrix or source.classes)
    return Labels(np.zeros(len(rows), np.int64), ("all labels right", *wrong), needs_order, sets)


def _as_list(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Sequence) and not isinstance(values, str) else [values]


def _entries(cell: Any) -> list[str]:
    """Return the names or numbers that a cell lists. An empty cell lists none."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | set | frozenset):
        return [cell_text(entry) for entry in cell]
    text = cell_text(cell.decode(errors="replace") if isinstance(cell, bytes) else cell)
    if bracketed := BRACKETED.fullmatch(text):
        text = bracketed[bracketed.lastindex or 0]
        if quoted := QUOTED.findall(text):
            return [cell_text(single or double) for single, double in quoted]
    # A name may hold spaces, and a number cannot.
    entries = re.split(r"[,;|\s]", text) if re.fullmatch(r"[\d.,;|\s]+", text) else SEPARATOR.split(text)
    return [entry.strip() for entry in entries if entry.strip()]


def _bits(rows: Sequence[Any]) -> dict[str, int | None]:
    """Map the spelling of each value to 0, 1 or None."""
    bits = {}
    for spelling in {str(value) for row in rows for value in row}:
        number = TRUTH_WORDS.get(cell_text(spelling).lower(), whole_number(cell_text(spelling)))
        bits[spelling] = number if number in (0, 1) else None
    return bits


def _from_matrix(
    rows: Sequence[Any], headings: list[str], places: Sequence[str], source: DataSource, title: str
) -> LabelSets:
    bits = _bits(rows)
    for place, row in zip(places, rows, strict=True):
        for column, value in enumerate(row):
            if bits[str(value)] is None:
                found = "nothing" if is_missing(value) or value == "" else str(value)[:40]
                label = headings[column] if headings else column
                raise HarnessError(f"In {title}, {place} has {found} for the label {label}. Write 0 or 1 there.")
    members = np.array([[bits[str(value)] for value in row] for row in rows], bool)
    count = members.shape[1]
    if not 0 < count <= MAX_LABELS:
        raise HarnessError(f"{title} has {count:,} labels, and may have from 1 to {MAX_LABELS:,}. {FORMS}")
    listed = _listed(source, headings)
    if not listed:
        return LabelSets(tuple(headings or map(str, range(count))), members)
    order = [_position(name, headings) for name in listed]
    if len(listed) == count and (set(order) == {None} or len(set(order) - {None}) == count):
        return LabelSets(listed, members if None in order else members[:, np.array(order)])
    if set(order) == {None}:
        raise HarnessError(
            f"{title} has {count} columns of labels, and the model or dataset.classes has {len(listed)} labels. Give "
            "a column for each, or keep only some of the model's labels with model.classes=[...]."
        )
    if None not in order:
        stray = next(heading for column, heading in enumerate(headings) if column not in order)
        raise _unknown(stray, listed, title)
    kept = ",".join(name for name, column in zip(listed, order, strict=True) if column is not None)
    raise HarnessError(
        f"{title} has no column for the label {listed[order.index(None)]}, so nothing says which samples have it. Add "
        f"one, or keep only the others with 'model.classes=[{kept}]'."
    )


def _from_lists(rows: Sequence[list[str]], source: DataSource, title: str) -> LabelSets:
    present = sorted({entry for row in rows for entry in row})
    numbers = [whole_number(entry) for entry in present]
    are_numbers = None not in numbers
    if are_numbers and all(len(row) == 1 for row in rows):
        raise HarnessError(f"{title} has one number per sample, and a multi-label model needs all its labels. {FORMS}")
    names = _listed(source, present)
    if not names:
        highest = max((number or 0 for number in numbers), default=0)
        names = tuple(map(str, range(min(highest, MAX_LABELS) + 1)) if are_numbers else present)
    if len(names) > MAX_LABELS:
        raise HarnessError(f"{title} has over {MAX_LABELS:,} labels. Check that dataset.labels names their column.")
    columns = {entry: _columns(entry, names, title) for entry in present}
    members: NDArray[np.bool_] = np.zeros((len(rows), len(names)), bool)
    for index, row in enumerate(rows):
        members[index, [column for entry in row for column in columns[entry]]] = True
    return LabelSets(names, members)


def _columns(entry: str, names: Sequence[str], title: str) -> list[int]:
    """Return the label that an entry names or numbers, or the labels that it lists between spaces."""
    number = whole_number(entry)
    if entry in names or number is None or not 0 <= number < len(names):
        whole = _position(entry, names)
        found = [whole] if whole is not None else [_position(word, names) for word in entry.split()]
        if not found or None in found:
            raise _unknown(entry, names, title)
        return [column for column in found if column is not None]
    return [number]


def _listed(source: DataSource, present: list[str]) -> tuple[str, ...]:
    """Return the labels of `dataset.classes`. One entry that is no file is a label."""
    classes = source.classes
    if len(classes) == 1 and classes != (SORTED,) and not Path(classes[0]).suffix and not Path(classes[0]).is_file():
        return classes
    names = tuple(entry.name for entry in listed_classes(classes, present, source.encoding))
    if len(set(names)) < len(names):
        raise HarnessError("dataset.classes lists a label twice. Give each output its own name.")
    return names


def _position(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if same_name(name, other)]
    return alike[0] if len(alike) == 1 else None


def _unknown(label: str, names: Sequence[str], title: str) -> HarnessError:
    return HarnessError(
        f"{title} has the label '{label}', which the model or dataset.classes lacks. {suggest(label, names)}"
    )
