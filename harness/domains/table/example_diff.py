"""Examples as their changed cells."""

from collections.abc import Sequence
from typing import Any

from harness.core.dataset import class_name
from harness.core.examples import Example
from harness.core.illustrations import MarkedExample, Span

# Of a row in which nothing was changed.
CELLS_SHOWN = 12


def changed_features(example: Example) -> list[str]:
    return [name for name, value in example.clean.items() if example.adversarial[name] != value]


def marked(example: Example, class_names: Sequence[str]) -> MarkedExample:
    label = class_name(class_names, example.label)
    caption = f"Sample {example.sample_id}: {label}, seen as {class_name(class_names, example.prediction)}"
    lines = []
    for name in changed_features(example):
        before, after = _texts(example.clean[name], example.adversarial[name])
        lines.append([Span("kept", f"{name}: "), Span("removed", before), Span("kept", " "), Span("added", after)])
    cells = list(example.clean.items())[:CELLS_SHOWN]
    return MarkedExample(
        caption, lines or [[Span("kept", ", ".join(f"{name}: {_text(cell)}" for name, cell in cells))]]
    )


def _texts(before: Any, after: Any) -> tuple[str, str]:
    """With all their digits only where the short forms would look alike."""
    short = _text(before), _text(after)
    return short if short[0] != short[1] else (str(before), str(after))


def _text(value: Any) -> str:
    if value is None:
        return "(empty)"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
