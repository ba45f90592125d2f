"""What the checks found out about a model."""

from collections.abc import Iterable, Sequence
from typing import Literal

from harness.core.dataset import Shape, class_name
from harness.core.fields import Record, Settings

Access = Literal["gradients", "scores", "labels"]
# From the least that a model can show to the most.
ACCESS_LEVELS: tuple[Access, ...] = ("labels", "scores", "gradients")
# Raised whenever a change in loading can alter a user's model, so that stored ones are checked again.
CHECKS_VERSION = 3
# Follows the name of a model on which the best attack was a search from outside.
NO_GRADIENTS = "gave no gradients, so an attacker who has its weights may break more."
# The start of the note on a model whose `predict` cuts its scores itself.
OWN_THRESHOLD = "it predicts by a threshold of its own"
# Marks a stored model until it has had the full checks, so its wording must stay.
BRIEF_NOTE = "it has had only brief checks, which can miss rare randomness or a gradient that misleads in places"


def least_of_unequal(seen: Iterable[str]) -> Access | None:
    """The least of what an attack saw of several models, or None if it saw as much of each."""
    levels = {access if access in ACCESS_LEVELS else ACCESS_LEVELS[-1] for access in seen}
    return next(access for access in ACCESS_LEVELS if access in levels) if len(levels) > 1 else None


class OperatingPoint(Settings):
    """A model gives these classes where their score is above the threshold, and otherwise another."""

    classes: tuple[int, ...]
    threshold: float
    # Whether the score is the probability of the classes. If not, it is the model's one output in its own units.
    is_probability: bool

    def text(self, class_names: Sequence[str]) -> str:
        flagged = " or ".join(class_name(class_names, label) for label in self.classes)
        score = "the probability of that" if self.is_probability else "its output"
        return f"it answers {flagged} where {score} is above {self.threshold!r}"


class MultiLabel(Settings):
    """A model gives each label whose own score is above that label's threshold."""

    # One for each label. None where the model's own answer decides.
    thresholds: tuple[float | None, ...]
    # Whether the scores are probabilities. If not, they are the model's outputs in their own units.
    is_probability: bool
    # Attacks multiply each label's lead by this, so that a label which hardly moves does not seem the nearest to flip.
    weights: tuple[float, ...] = ()

    def point(self, labels: Sequence[int]) -> OperatingPoint | None:
        """Return the threshold that these labels share, as that of the class which stands for them under `evade`."""
        shared, *others = {self.thresholds[label] for label in labels}
        if shared is None or others:
            return None
        return OperatingPoint(classes=(1,), threshold=shared, is_probability=self.is_probability)

    def text(self, names: Sequence[str]) -> str:
        score = "probability" if self.is_probability else "output"
        usual = max(self.thresholds, key=self.thresholds.count)
        names = [f"label {name}" if name.isdecimal() else name for name in names]
        rule = "by its own decision" if usual is None else f"whose {score} is above {usual!r}"
        exceptions = [
            f"{class_name(names, label)} {'by its own decision' if threshold is None else f'above {threshold!r}'}"
            for label, threshold in enumerate(self.thresholds)
            if threshold != usual
        ]
        return f"it gives each label {rule}" + (f", but {', '.join(exceptions)}" if exceptions else "")


class Behaviour(Record):
    """The kind of a model, as found when it was stored."""

    later_fields = ("black_box_cause", "has_probabilities", "operating_point", "multi_label")

    shape: Shape
    outputs: int
    access: Access = "gradients"
    black_box_cause: str | None = None
    random: bool = False
    from_probabilities: bool = False
    # Set only up to version 2 of the checks, which asked such a model in batches all the same.
    batch_dependent: bool = False
    notes: tuple[str, ...] = ()
    # The model's own names for its outputs, or those with which it answers.
    class_names: tuple[str, ...] = ()
    checks_version: int = 1
    # False where its scores are in units of their own, so that its confidence only orders samples.
    has_probabilities: bool = True
    # Where the user has set a threshold, or had one chosen.
    operating_point: OperatingPoint | None = None
    # A multi-label model has one more of `outputs` than it has labels, and its `class_names` are the labels'.
    multi_label: MultiLabel | None = None

    @property
    def can_be_calibrated(self) -> bool:
        return self.has_probabilities and self.access != "labels" and not self.multi_label

    @property
    def checked_briefly(self) -> bool:
        return BRIEF_NOTE in self.notes

    @property
    def own_threshold(self) -> str | None:
        """The note on a threshold that is built into the model."""
        return next((note for note in self.notes if note.startswith(OWN_THRESHOLD)), None)

    def is_run_like(self, other: "Behaviour") -> bool:
        """Return whether the two differ in nothing that decides how a model is asked, and so in no outcome."""
        kind = {"random", "access", "from_probabilities"}
        same_notes = set(self.notes) ^ set(other.notes) <= {BRIEF_NOTE}
        return same_notes and self.model_dump(include=kind) == other.model_dump(include=kind)

    def point_for(self, evaded: Sequence[int]) -> OperatingPoint | None:
        """Return the one threshold that decides when these classes or labels are evaded, if there is one."""
        return self.multi_label.point(evaded) if self.multi_label and evaded else self.operating_point
