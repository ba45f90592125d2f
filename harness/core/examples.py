"""A few verified adversarial inputs, kept as floats so that they still fool the model when reloaded."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import within

EXAMPLES_KEPT = 8


@dataclass(frozen=True, eq=False)
class Example:
    sample_id: int
    label: int
    prediction: int
    budget: float
    distance: float
    clean: NDArray[np.float32]
    adversarial: NDArray[np.float32]


@dataclass(frozen=True)
class Gallery:
    """Examples that are shown together."""

    title: str
    examples: Sequence[Example]
    # What their distances are measured in. None for clean errors, where nothing was changed.
    norm: str | None = None


def first_examples(examples: Iterable[Example]) -> list[Example]:
    """At most `EXAMPLES_KEPT` per budget, each of another sample."""
    by_budget: dict[float, dict[int, Example]] = {}
    for example in examples:
        kept = by_budget.setdefault(example.budget, {})
        if len(kept) < EXAMPLES_KEPT:
            kept.setdefault(example.sample_id, example)
    return [example for kept in by_budget.values() for example in kept.values()]


def examples_at(examples: Iterable[Example], budget: float, *, minimises: bool) -> list[Example]:
    """Those that count as a success at `budget`."""
    if minimises:
        successes = [example for example in examples if within(np.array(example.distance), budget)]
    else:
        successes = [example for example in examples if example.budget == budget]
    return successes[:EXAMPLES_KEPT]


def examples_to_bytes(examples: list[Example], *, packed: bool = True) -> bytes:
    columns: dict[str, Any] = {
        column.name: np.array([getattr(example, column.name) for example in examples]) for column in fields(Example)
    }
    file = io.BytesIO()
    save = np.savez_compressed if packed else np.savez
    save(file, **columns)
    return file.getvalue()


def examples_from_bytes(content: bytes) -> list[Example]:
    with np.load(io.BytesIO(content)) as arrays:
        columns = [arrays[column.name] for column in fields(Example)]
    values = [column.tolist() if column.ndim == 1 else column for column in columns]
    return [Example(*row) for row in zip(*values, strict=True)]
