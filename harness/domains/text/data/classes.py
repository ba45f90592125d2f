"""Matching labels that are names to the names that a model has for its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.attacks.domain import ModelAtHand
from harness.core.sheets import plain_word

SHORT_NAMES = {"neg": "negative", "pos": "positive", "neu": "neutral"}


@dataclass(frozen=True)
class ModelClasses:
    """None stands for what cannot be known before the model has run."""

    names: tuple[str, ...] = ()
    outputs: int | None = None
    # 1 if it takes single texts, and 2 if it takes pairs.
    parts: int | None = None

    @classmethod
    def of(cls, model: ModelAtHand) -> Self:
        if stored := model.stored:
            # A model that returns labels has one more output, for any other answer.
            return cls(stored.class_names, stored.outputs - (stored.access == "labels"), stored.shape[0])
        if model.network is None:
            return cls()
        from harness.domains.text.reader import reader_of
        from harness.models.scores import class_column

        reader = reader_of(model.network())
        names = reader.class_names
        if not (kept := model.interface.classes):
            return cls(names, reader.outputs, reader.parts)
        if names:
            names = tuple(names[class_column(name, names, len(names))] for name in kept)
        return cls(names, len(kept), reader.parts)


def same_name(first: str, second: str) -> bool:
    first, second = plain_word(first), plain_word(second)
    return SHORT_NAMES.get(first, first) == SHORT_NAMES.get(second, second)


def in_model_order(labels: Sequence[str], names: Sequence[str]) -> tuple[str, ...] | None:
    """One name per output, spelt as in the labels. None unless each label names one output of its own."""
    ordered = list(names)
    for label in labels:
        outputs = [index for index, name in enumerate(names) if same_name(label, name)]
        if len(outputs) != 1:
            return None
        ordered[outputs[0]] = label
    return tuple(ordered) if set(labels) <= set(ordered) else None
