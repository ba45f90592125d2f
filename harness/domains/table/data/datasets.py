"""A user's table as a dataset, under its schema or one that is inferred."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import NDArray

from harness.core.dataset import Split, dataset_name
from harness.core.errors import HarnessError, suggest
from harness.core.hashing import digest
from harness.core.names import plain_word, tidy_cell
from harness.domains.class_names import SORTED
from harness.domains.label_sets import label_sets_in, read_label_sets
from harness.domains.labels import Labels, class_indices, one_class_each
from harness.domains.model_classes import Labelled, are_names
from harness.domains.table.data.cell_values import decimal_mark
from harness.domains.table.data.columns import Columns
from harness.domains.table.data.raw_table import RawTable, as_frame, from_frame, read_table
from harness.domains.table.data.schema_file import Entry, SchemaFile, draft_text, is_inline, read_schema
from harness.domains.table.data.slices import RARITY, column_slices, rarity
from harness.domains.table.rows.feed import Feed
from harness.domains.table.rows.parser import parse_constraint
from harness.domains.table.rows.schema import Schema
from harness.domains.table.settings import TableSource
from harness.domains.tabular.records import Records, cell_text, explained, find_column, labels_in

logger = logging.getLogger(__name__)

LABEL_HEADINGS = ("label", "class", "target", "y")
# Without one of those, the last column is taken if it has no gaps, and from two to this many values.
MOST_CLASSES = 20
ROWS_NAMED = 5
MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True, eq=False, kw_only=True)
class TableSplit(Split):
    schema: Schema

    @cached_property
    def hash(self) -> str:
        """The content's hash alone, since a table's slices follow from what it covers."""
        assert self.content_hash is not None
        return digest(self.content_hash, self.label_sets.members) if self.label_sets else self.content_hash


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Labelled):
    schema: Schema
    # The schema as a file, if it was inferred.
    draft: str | None
    remarks: tuple[str, ...] = field(default=())
    # The features as they came, from a DataFrame, an array or a Parquet file.
    original: pandas.DataFrame | None = None
    came_as_array: bool = False
    # The last column, if it was taken for the labels since nothing named them.
    guessed_label: str | None = None

    @property
    def rows(self) -> NDArray[np.float64]:
        return self.train.samples[:]

    @property
    def headings(self) -> list[Any]:
        """The features' headings, which in a DataFrame may be numbers."""
        return self.schema.names if self.original is None else list(self.original.columns)

    @cached_property
    def feed(self) -> Feed:
        """The rows as the user's own DataFrame, for code that says nothing of its inputs."""
        return Feed(self.schema, range(len(self.schema.features)), self.headings)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return self.remarks


def open_table(source: TableSource) -> Table:
    if not source.path:
        raise HarnessError("dataset=table needs the data. Add dataset.path=FILE.")
    path = Path(source.path)
    written = _schema_file(source)
    headings = [*written.features] if written else []
    with explained(str(path)):
        table = read_table(path, source, headings)
    return _dataset(path.stem, str(path), table, None, source, written)


def table_from_python(x: Any, y: Any, source: TableSource) -> Table:
    """Make a dataset of a DataFrame or an array. Without `y`, a column of `x` holds the labels."""
    with explained("the data"):
        table = from_frame(as_frame(x))
        labels = None if y is None else _given_labels(y, table.records.places, source)
    dataset = _dataset("table", "the data", table, labels, source, _schema_file(source))
    return replace(dataset, came_as_array=not hasattr(x, "columns"))


def _given_labels(y: Any, places: list[str], source: TableSource) -> Labels:
    if source.multi_label:
        return read_label_sets(y, places, source, "the data")
    labels = np.asarray(one_class_each(y))
    if labels.shape[:1] != (len(places),):
        raise ValueError(f"it has {len(places)} rows and labels of the shape {labels.shape}. Give one each.")
    if labels.ndim > 1:
        labels = class_indices(labels, (), "the data")[0]
    return _classes_in(Records({"label": labels.tolist()}, places), ["label"], source, "the data")


def _classes_in(records: Records, headings: Sequence[str], source: TableSource, title: str) -> Labels:
    labels = labels_in(records, headings[0])
    needs_order = not source.classes and are_names(labels)
    classes = (SORTED,) if needs_order else source.classes
    return Labels(*class_indices(np.array(labels), classes, title, source.encoding), needs_order)


def _schema_file(source: TableSource) -> SchemaFile | None:
    if source.schema is None:
        return None
    with explained(_schema_title(source)):
        return read_schema(source.schema)


def _schema_title(source: TableSource) -> str:
    return "the schema" if source.schema is None or is_inline(source.schema) else source.schema


def _dataset(
    stem: str, title: str, table: RawTable, given_labels: Labels | None, source: TableSource, written: SchemaFile | None
) -> Table:
    records = table.records
    remarks = []
    draft = None
    with explained(title):
        label = _label_column(records, source, written, is_needed=given_labels is None)
        headings = [label] if label else [records.named(name, "dataset.labels") for name in source.label_columns]
        labels = given_labels or (label_sets_in if source.multi_label else _classes_in)(
            records, headings, source, title
        )
        others = {name: cells for name, cells in records.columns.items() if name not in headings}
        # A comma between labels is no decimal mark.
        numeric = others if source.multi_label else records.columns
        mark = "." if table.is_typed else MARKS.get(source.decimal or "") or decimal_mark(numeric)
        columns = Columns(table, mark, _codes(table, source))
        if written is None:
            inferred = {name: columns.inferred(name) for name in others}
            if not inferred:
                raise ValueError("it has no column but the labels. Separate the cells by commas, semicolons or tabs.")
            entries = {name: Entry(**entry) for name, entry in inferred.items()}
            draft = draft_text(label or "label", inferred)
            remarks.append(_inference_note(label))
        else:
            entries = _entries(written, list(others), _schema_title(source))
        read = [columns.read(name, entry, is_inferred=written is None) for name, entry in entries.items()]
    features, numbers = zip(*read, strict=True)
    schema = _with_constraints(Schema(features), written.constraints if written else (), _schema_title(source))
    rows = np.stack(numbers, 1)
    remarks += _broken_rows(schema, rows, records.places)

    ignored = {name: list(map(cell_text, values)) for name, values in others.items() if name not in entries}
    slices = {feature.name: column_slices(feature, column) for feature, column in zip(features, numbers, strict=True)}
    slices = {RARITY: rarity(features, rows)} | slices | {name: columns.slices(name, ignored[name]) for name in ignored}
    minor = tuple(feature.name for feature in features if feature.mutable and not feature.is_category)
    content = digest(rows, labels.indices, schema.identity, ignored)
    split = TableSplit(
        rows,
        labels.indices,
        content,
        slices=slices,
        minor_slices=minor,
        rules=schema.rules,
        schema=schema,
        label_sets=labels.sets,
    )
    return Table(
        name=dataset_name(stem, split),
        source=source,
        shape=(len(features),),
        classes=labels.classes,
        read=lambda _: split,
        class_names=labels.class_names,
        needs_order=labels.needs_order,
        schema=schema,
        draft=draft,
        guessed_label=label if given_labels is None and _is_a_guess(label, source, written) else None,
        remarks=tuple(remarks),
        original=table.original(list(entries)),
    )


def _codes(table: RawTable, source: TableSource) -> tuple[str, ...] | None:
    if source.codes and table.is_typed:
        raise ValueError("its columns have types, so dataset.codes does not apply. Leave it out.")
    return source.codes and tuple(table.records.named(name, "dataset.codes") for name in source.codes)


def _label_column(records: Records, source: TableSource, written: SchemaFile | None, *, is_needed: bool) -> str | None:
    """Find the column of the labels. Where they were given apart, the table need not have one."""
    names = list(records.columns)
    if source.labels:
        return source.label_place and records.named(source.label_place, "dataset.labels")
    if written and written.label:
        return records.named(written.label, "the schema's label") if is_needed else find_column(names, written.label)
    if not is_needed:
        return None
    for heading in (*LABEL_HEADINGS, "labels") if source.multi_label else LABEL_HEADINGS:
        if column := find_column(names, heading):
            return column
    last = set(records.columns[names[-1]]) if names else set()
    is_a_feature = bool(written and names and find_column([*written.features, *written.ignore], names[-1]))
    if source.multi_label or is_a_feature or None in last or not 2 <= len(last) <= MOST_CLASSES:
        raise ValueError(f"nothing says which column holds the labels. Set dataset.labels. {suggest('', names)}")
    return names[-1]


def _is_a_guess(label: str | None, source: TableSource, written: SchemaFile | None) -> bool:
    return not (
        source.labels or source.multi_label or (written and written.label) or plain_word(label or "") in LABEL_HEADINGS
    )


def _inference_note(label: str | None) -> str:
    labels = f", with the labels in {label}" if label else ""
    return (
        f"There is no schema, so types and bounds were inferred from the data{labels}. No relation between features "
        "was checked and every feature may change, so an attacked row may be one that could not exist. A column of "
        "whole numbers stays whole."
    )


def _entries(written: SchemaFile, names: Sequence[str], title: str) -> dict[str, Entry]:
    """Return the schema's entries in the order of the data's columns, in which a model without names takes them."""
    entries = {tidy_cell(name): entry for name, entry in written.features.items()}
    ignored = set(map(tidy_cell, written.ignore))
    columns = [tidy_cell(name) for name in names]
    if absent := [name for name in entries if name not in columns]:
        raise HarnessError(f"{title} has the feature {absent[0]}, which the data lacks. {suggest(absent[0], columns)}")
    if unknown := [name for name in columns if name not in entries and name not in ignored]:
        raise HarnessError(
            f"The data has the column {unknown[0]}, which {title} lacks. Add it under features, or under ignore if "
            "the model does not take it."
        )
    if both := sorted(ignored & entries.keys()):
        raise HarnessError(f"{title} has {both[0]} under both features and ignore. Remove one.")
    return {name: entries[column] for name, column in zip(names, columns, strict=True) if column in entries}


def _with_constraints(schema: Schema, texts: Sequence[str], title: str) -> Schema:
    constraints = []
    for text in texts:
        try:
            constraints.append(parse_constraint(text, schema.features))
        except ValueError as error:
            raise HarnessError(f"Cannot read the constraint '{text[:80]}' of {title}: {error}") from error
    return replace(schema, constraints=tuple(constraints))


def _broken_rows(schema: Schema, numbers: Any, places: Sequence[str]) -> list[str]:
    rows = torch.from_numpy(numbers)
    broken = (~schema.could_exist(rows)).nonzero()[:, 0].tolist()
    if not broken:
        return []
    named = []
    for row in broken[:ROWS_NAMED]:
        cells = schema.bad_cells(rows[row]).nonzero()[:, 0].tolist()
        causes = [f"{schema.names[cell]} is {schema.features[cell].value(float(rows[row, cell]))}" for cell in cells]
        causes += [rule.text[:60] for rule in schema.constraints if not rule.holds(rows[row])]
        named.append(f"{places[row]} ({causes[0]})")
    more = ", and more" if len(broken) > ROWS_NAMED else ""
    return [
        f"{len(broken):,} of {len(rows):,} rows break the schema: {', '.join(named)}{more}. An attack must make such a "
        "row valid, and where it finds no way to, the outcome is unknown."
    ]


def write_draft(table: Table) -> None:
    """Write the inferred schema into the working folder, but never over a file that the user may have edited."""
    if table.draft is None or not table.source.path:
        return
    path = Path(f"{Path(table.source.path).stem}.schema.yaml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(table.draft)
        logger.info(f"Wrote the inferred schema to {path}. Edit it, and add dataset.schema={path}.")
    except FileExistsError:
        logger.info(f"The schema is inferred, although there is a file {path}. To use that, add dataset.schema={path}.")
    except OSError as error:
        logger.warning(f"Cannot write the inferred schema to {path} ({error.strerror}).")
