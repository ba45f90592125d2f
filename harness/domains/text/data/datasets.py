"""A user's texts as a dataset, from a file or from Python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.dataset import MAX_SAMPLES, Split, dataset_name
from harness.core.errors import HarnessError, suggest
from harness.core.hashing import digest
from harness.domains.class_names import SORTED
from harness.domains.label_sets import label_sets_in, read_label_sets
from harness.domains.labels import Labels, class_indices, one_class_each
from harness.domains.model_classes import Labelled, ModelClasses, are_names
from harness.domains.tabular.records import Records, cell_text, explained, labels_in, read_records, rows_in
from harness.domains.text.batches import Text
from harness.domains.text.data.advglue import TASKS, fitting_tasks
from harness.domains.text.data.columns import header_fit, label_columns, text_columns, texts_in
from harness.domains.text.language.segments import count_words
from harness.domains.text.settings import TextSource
from harness.protocol.opening import ModelAtHand

# The most words of each slice by length.
LENGTHS = (5, 10, 20, 50, 200)
MAX_SUBSETS = 100


def open_texts(source: TextSource) -> Labelled:
    path = _path(source)
    with explained(str(path)):
        content = _read(path, source)
        if isinstance(content, Records):
            if source.task:
                raise ValueError("it is not AdvGLUE's JSON, so it has no tasks. Leave dataset.task out.")
            return _dataset(path.stem, content, source, str(path))
        if source.task not in content:
            raise ValueError(f"it holds several tasks. Set dataset.task. {suggest(source.task or '', content)}")
        return _dataset(f"{path.stem}-{source.task}", content[source.task], source, str(path))


def parts_of(source: TextSource, model: Callable[[], ModelAtHand]) -> list[TextSource]:
    """Return a source for each task that fits the model, or for each value of `split_by`."""
    path = _path(source)
    is_split = source.split_by and source.subset is None
    if not is_split and (source.task or path.suffix.lower() != ".json"):
        return [source]
    with explained(str(path)):
        content = _read(path, source)
        if isinstance(content, Records):
            subsets = _subsets(content, source) if is_split else [None]
            return [source.model_copy(update={"subset": subset}) for subset in subsets]
    tasks = [source.task] if source.task else fitting_tasks(list(content), ModelClasses.of(model()))
    return [source.model_copy(update={"task": task}) for task in tasks]


def texts_from_python(x: Any, y: Any, source: TextSource) -> Labelled:
    """Make a dataset of strings or pairs and their labels, or of a DataFrame or dictionaries, which may hold both."""
    with explained("the data"):
        if source.task:
            raise ValueError("dataset.task is for AdvGLUE's file. Leave it out.")
        rows = rows_in(x)
        if rows and not isinstance(rows[0], Mapping):
            if y is None:
                raise ValueError("it has no labels. Pass them as y.")
            rows = [_as_row(row, index) for index, row in enumerate(rows)]
        records = Records.of(rows, (f"sample {index}" for index in range(len(rows))))
        if y is not None and source.multi_label:
            return _dataset("texts", records, source, "the data", read_label_sets(y, len(rows), source, "the data"))
        if y is not None:
            labels = np.asarray(one_class_each(y))
            if labels.shape[:1] != (len(rows),):
                raise ValueError(f"it has {len(rows)} texts and labels of the shape {labels.shape}. Give one each.")
            if labels.ndim > 1:
                labels = class_indices(labels, (), "the data")[0]
            records.columns[source.label_place or "label"] = labels.tolist()
        return _dataset("texts", records, source, "the data")


def _path(source: TextSource) -> Path:
    if not source.path:
        raise HarnessError("dataset=text needs the data. Add dataset.path=FILE.")
    return Path(source.path)


def _read(path: Path, source: TextSource) -> Records | dict[str, Records]:
    return read_records(path, partial(header_fit, source), source.encoding, source.quoting)


def _as_row(sample: Any, index: int) -> dict[str, Any]:
    if not isinstance(sample, list | tuple):
        return {"text": sample}
    if len(sample) not in (1, 2):
        raise ValueError(f"sample {index} has {len(sample)} parts. Give a string or a pair of strings.")
    return dict(zip(("text", "text_pair"), sample, strict=False))


def _subsets(records: Records, source: TextSource) -> list[str]:
    column = records.named(str(source.split_by), "dataset.split_by")
    values = sorted(set(map(cell_text, records.columns[column])))
    if len(values) > MAX_SUBSETS:
        raise ValueError(f"its column {column} has over {MAX_SUBSETS} values. Set dataset.split_by to another.")
    return values


def _subset(records: Records, source: TextSource) -> Records:
    if not source.split_by:
        raise ValueError("dataset.subset is a value of a column. Name that in dataset.split_by.")
    subsets = _subsets(records, source)
    if source.subset not in subsets:
        raise ValueError(f"set dataset.subset to a value of {source.split_by}. {suggest(source.subset or '', subsets)}")
    values = records.columns[records.named(source.split_by, "dataset.split_by")]
    return records.only([row for row, value in enumerate(values) if cell_text(value) == source.subset])


def _dataset(stem: str, records: Records, source: TextSource, title: str, given: Labels | None = None) -> Labelled:
    if not records.places:
        raise ValueError(f"it has 0 rows. Give from 1 to {MAX_SAMPLES:,}, below a header.")
    if source.split_by or source.subset is not None:
        if given:
            raise ValueError("dataset.split_by needs its labels in columns. Name those in dataset.labels, and omit y.")
        records = _subset(records, source)
        stem += f"-{source.subset}"
    columns = text_columns(records, source)
    headings = () if given and not source.labels else label_columns(records, source)
    texts = texts_in(records, columns)
    labels = given or (label_sets_in if source.multi_label else _classes_in)(records, headings, source, title)
    slices = {
        name: list(map(cell_text, values))
        for name, values in records.columns.items()
        if name not in (*columns, *headings)
    }
    slices.setdefault("length", [_length(text) for text in texts])
    split = Split(
        np.array(texts, object), labels.indices, digest(texts, labels.indices), slices=slices, label_sets=labels.sets
    )
    return Labelled(
        name=dataset_name(stem, split),
        source=source,
        # A sample is one text, or a pair.
        shape=(len(columns),),
        classes=labels.classes,
        read=lambda _: split,
        class_names=labels.class_names,
        needs_order=labels.needs_order,
        is_adversarial=source.task in TASKS,
    )


def _classes_in(records: Records, headings: Sequence[str], source: TextSource, title: str) -> Labels:
    labels = labels_in(records, headings[0])
    task = TASKS.get(source.task or "")
    classes = source.classes
    if task:
        # A task's labels become names, so that they follow the model's order.
        numbers, _ = class_indices(np.array(labels), task.classes, title)
        labels = [task.classes[number] for number in numbers]
    needs_order = not classes and are_names(labels)
    if needs_order:
        classes = task.classes if task else (SORTED,)
    return Labels(*class_indices(np.array(labels), classes, title, source.encoding), needs_order)


def _length(text: Text) -> str:
    words = count_words(text)
    for fewest, most in zip((0, *LENGTHS), LENGTHS, strict=False):
        if words <= most:
            return f"{fewest + 1} to {most} words"
    return f"{LENGTHS[-1] + 1} words or more"
