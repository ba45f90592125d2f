"""Verified adversarial inputs, kept exactly so that they still fool the model when reloaded."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from harness.core.budgets import within
from harness.core.dataset import class_name, label_set_text

# Of each attack: in a run's own picture, and on the page of a comparison or a card.
EXAMPLES_SHOWN = 8
EXAMPLES_ON_PAGE = 3
# In a file, the start of the name of a measure's column.
MEASURE = "measure: "
# The same for a column that holds the bytes of JSON.
JSON = "json: "
# The column that only a threat with parameters has.
PARAMETERS = "parameters"
# The columns that only a multi-label model has.
LABEL_SETS = ("labels", "predicted_labels")


@dataclass(frozen=True, eq=False)
class Example:
    sample_id: int
    label: int
    prediction: int
    budget: float
    distance: float
    # As `Domain.sample` gives them: an array for an image, a string for a text, and a dictionary for a row.
    clean: Any
    adversarial: Any
    # From `Display.measured`, by name.
    measures: Mapping[str, float] = field(default_factory=dict)
    # What the threat rebuilds `adversarial` from, such as an angle. None where the change is the input itself.
    parameters: Any = None
    # For a multi-label model: the names of the sample's labels, and of those that the adversarial input is given.
    labels: tuple[str, ...] | None = None
    predicted_labels: tuple[str, ...] | None = None

    def label_name(self, class_names: Sequence[str]) -> str:
        return class_name(class_names, self.label) if self.labels is None else label_set_text(self.labels)

    def prediction_name(self, class_names: Sequence[str]) -> str:
        labels = self.predicted_labels
        return class_name(class_names, self.prediction) if labels is None else label_set_text(labels)


COLUMNS = tuple(column.name for column in fields(Example) if column.name not in ("measures", PARAMETERS, *LABEL_SETS))


@dataclass(frozen=True)
class Gallery:
    """Examples that are shown together."""

    title: str
    examples: Sequence[Example]
    # What their distances are measured in. None for clean errors, where nothing was changed.
    norm: str | None = None


def first_examples(examples: Iterable[Example], most: int) -> list[Example]:
    """At most `most` per budget, each of another sample."""
    by_budget: dict[float, dict[int, Example]] = {}
    for example in examples:
        kept = by_budget.setdefault(example.budget, {})
        if len(kept) < most:
            kept.setdefault(example.sample_id, example)
    return [example for kept in by_budget.values() for example in kept.values()]


def examples_at(examples: Iterable[Example], budget: float, *, minimises: bool) -> list[Example]:
    """Those that count as a success at `budget`."""
    if minimises:
        return [example for example in examples if within(np.array(example.distance), budget)]
    return [example for example in examples if example.budget == budget]


def examples_to_bytes(examples: list[Example], *, packed: bool = True) -> bytes:
    columns: dict[str, Any] = {}
    has_label_sets = examples and examples[0].labels is not None
    for name in (*COLUMNS, *(LABEL_SETS if has_label_sets else ())):
        values = [getattr(example, name) for example in examples]
        if values and (isinstance(values[0], dict) or name in LABEL_SETS):
            # An array of dictionaries or of ragged lists would need pickle.
            columns[JSON + name] = np.frombuffer(json.dumps(values).encode(), np.uint8)
        else:
            columns[name] = np.array(values)
    for name in dict.fromkeys(name for example in examples for name in example.measures):
        columns[MEASURE + name] = np.array([example.measures.get(name, np.nan) for example in examples])
    if examples and examples[0].parameters is not None:
        columns[PARAMETERS] = np.stack([example.parameters for example in examples])
    file = io.BytesIO()
    save = np.savez_compressed if packed else np.savez
    save(file, **columns)
    return file.getvalue()


def examples_from_bytes(content: bytes) -> list[Example]:
    with np.load(io.BytesIO(content)) as arrays:
        values = [_column(arrays, name) for name in COLUMNS]
        measures = {name.removeprefix(MEASURE): arrays[name] for name in arrays if name.startswith(MEASURE)}
        parameters = arrays.get(PARAMETERS, [None] * len(values[0]))
        label_sets = {name: _column(arrays, name) for name in LABEL_SETS if JSON + name in arrays}
    examples = []
    for index, row in enumerate(zip(*values, strict=True)):
        known = {name: float(column[index]) for name, column in measures.items() if not np.isnan(column[index])}
        given = dict(zip(COLUMNS, row, strict=True))
        given.update((name, tuple(sets[index])) for name, sets in label_sets.items())
        examples.append(Example(**given, measures=known, parameters=parameters[index]))
    return examples


def _column(arrays: Any, name: str) -> Any:
    if JSON + name in arrays:
        return json.loads(arrays[JSON + name].tobytes())
    column = arrays[name]
    return column.tolist() if column.ndim == 1 else column
