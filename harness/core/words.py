"""What figures and samples are called. Under `evade`, an accuracy is the recall of one class."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Words:
    # The figure as a short noun, and with what it is about.
    figure: str = "accuracy"
    subject: str = "accuracy"
    # The figure before and under attack.
    clean: str = "clean accuracy"
    robust: str = "robust accuracy"
    worst_case: str = "worst case"
    both: str = "Clean and robust accuracy"
    # Its complement, and the samples that count towards that without an attack.
    error: str = "error"
    clean_errors: str = "clean errors"
    # This follows a noun such as "samples".
    of_class: str = ""
    # What several models do with a sample, and what one does.
    get_right: str = "get right"
    gets_right: str = "gets {} right"
    # What has happened to the samples that the verdict counts against a model.
    lost: str = "any attack within a budget broke"
    # The name of the evaded class in a sentence. Empty without `evade`.
    evaded: str = ""

    @classmethod
    def of(cls, evaded: str | None) -> Self:
        """Return the words for the recall of the class with this name, or with None for accuracy."""
        if evaded is None:
            return cls()
        name = f"class {evaded}" if evaded.removeprefix("-")[:1].isdigit() else evaded
        return cls(
            figure="recall",
            subject=f"recall of {name}",
            clean=f"recall of {name}",
            robust=f"recall of {name} under attack",
            worst_case=f"worst-case recall of {name}",
            both=f"Recall of {name}, before and under attack",
            error="miss rate",
            clean_errors="clean misses",
            of_class=f" of {name}",
            get_right="catch",
            gets_right="catches {}",
            lost="got through, with an attack or without",
            evaded=name,
        )

    @property
    def samples(self) -> str:
        return f"samples{self.of_class}"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this keeps the case of a name."""
    return text[:1].upper() + text[1:]


def fine_percent(rate: float) -> str:
    """Write a false-positive rate in percent. A small one needs two decimals."""
    return f"{100 * rate:z.2f}" if 0 < abs(rate) < 0.01 else f"{100 * rate:z.1f}"
