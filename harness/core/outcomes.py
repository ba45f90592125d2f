"""What happened to each sample: the record that every comparison is computed from."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import format_budget, parse_budget, within

# By the name of a slice: whether each sample is in it.
Flags = dict[str, list[bool]]


class Status(IntEnum):
    NOT_RUN = 0
    CLEAN_ERROR = 1
    HELD = 2
    BROKEN = 3
    FAILED = 4


class Cause(IntEnum):
    """Why a try failed. NONE is for a try that did not, and for one that was stored without its cause."""

    NONE = 0
    NO_GRADIENT = 1
    NO_START = 2
    OUT_OF_RANGE = 3
    OVER_BUDGET = 4
    TOO_MANY_QUERIES = 5
    NAN_OUTPUT = 6
    UNCONFIRMED = 7
    NO_PARAPHRASE = 8
    BREAKS_SCHEMA = 9
    TIME_LIMIT = 10
    TOO_CLOSE = 11
    # The model was shown no changed form of the sample. See `stats.untested`.
    UNCHANGED = 12


CAUSE_NAMES = {
    Cause.NONE: "an unrecorded cause",
    Cause.NO_GRADIENT: "a zero or NaN gradient",
    Cause.NO_START: "no misclassified start",
    Cause.OUT_OF_RANGE: "a result outside the valid range",
    Cause.OVER_BUDGET: "a result beyond the budget",
    Cause.TOO_MANY_QUERIES: "a result after too many queries",
    Cause.NAN_OUTPUT: "NaN or infinite outputs",
    Cause.UNCONFIRMED: "a success that a fresh prediction did not confirm",
    Cause.NO_PARAPHRASE: "no paraphrase in the file",
    Cause.BREAKS_SCHEMA: "a row that breaks the schema",
    Cause.TIME_LIMIT: "the solver's time limit",
    Cause.TOO_CLOSE: "a margin too small for the solver to settle",
    Cause.UNCHANGED: "a sample that it could not change",
}
# `log_odds` are those of the confidence, and tell apart those that round to 1. They are 0 where none were stored.
# `lead` is that of the label's logit over the best other. Under `evade` it is the evaded class's, for every sample.
SAMPLE = np.dtype(
    [
        ("id", "<i8"),
        ("label", "<i4"),
        ("prediction", "<i4"),
        ("confidence", "<f4"),
        ("log_odds", "<f4"),
        ("lead", "<f4"),
    ]
)
# `distance` is that of the verified adversarial input, and infinite where there is none.
# `first_alarm` is the number of the first query that a detector flagged, and 0 where it flagged none.
# `settled` is set where a solver applies and the outcome is certain, so that a try which held is a proof.
# `lead` is as above, on the input that the attack returned. It means nothing for a failed try.
TRIAL = np.dtype(
    [
        ("status", "i1"),
        ("distance", "<f4"),
        ("prediction", "<i4"),
        ("confidence", "<f4"),
        ("queries", "<i4"),
        ("cause", "i1"),
        ("first_alarm", "<i4"),
        ("settled", "?"),
        ("lead", "<f4"),
    ]
)
NO_PREDICTION = -1
# The budget under which a minimising attack that was never stopped is stored.
RUN_TO_THE_END = 0.0

Records = NDArray[Any]


def sample_type(labels: int) -> np.dtype[Any]:
    """Return SAMPLE, with the `truth` of each of so many labels and whether it is `given`, if there are any."""
    return np.dtype([*SAMPLE.descr, ("truth", "?", (labels,)), ("given", "?", (labels,))]) if labels else SAMPLE


def trial_type(labels: int) -> np.dtype[Any]:
    """Return TRIAL, with whether each of so many labels is `given`, if there are any."""
    return np.dtype([*TRIAL.descr, ("given", "?", (labels,))]) if labels else TRIAL


def label_count(records: Records) -> int:
    """Return how many labels the records of a multi-label model have. Those of other models have none."""
    return records["given"].shape[-1] if "given" in (records.dtype.names or ()) else 0


def joined(*parts: Records) -> Records:
    """Concatenate records of samples. An empty part need not have the others' type."""
    return np.concatenate([part for part in parts if len(part)] or parts[:1])


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcomes of one model under one attack, on a prefix of the sample order.

    `trials` holds a (repeat, sample) array per budget; a deterministic attack has a single repeat.
    For a minimising attack, the budget is the one at which it was allowed to stop.
    """

    samples: Records
    minimises: bool
    deterministic: bool
    trials: dict[float, Records] = field(default_factory=dict)
    # Under `evade`: the clean predictions on samples of the other classes, which give the false-positive rate.
    harmless: Records = field(default_factory=lambda: np.zeros(0, SAMPLE))

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return self.samples["prediction"] == self.samples["label"]

    @property
    def unanswered(self) -> NDArray[np.bool_]:
        """The samples whose clean outputs are not finite. They are not attacked, and are neither right nor wrong."""
        return self.samples["prediction"] == NO_PREDICTION

    def not_run(self, repeats: int) -> Records:
        """Return trials for these samples, none of which has run."""
        return np.zeros((repeats, len(self)), trial_type(label_count(self.samples)))

    def untouched(self, repeats: int) -> Records:
        """The trials of an attack that changes nothing."""
        trials = self.not_run(repeats)
        if label_count(trials):
            trials["given"] = self.samples["given"]
        trials["status"] = np.where(self.correct, Status.HELD, Status.CLEAN_ERROR)
        trials["distance"] = np.inf
        trials["prediction"] = self.samples["prediction"]
        trials["confidence"] = self.samples["confidence"]
        trials["lead"] = self.samples["lead"]
        return trials

    def sources(self, budget: float) -> list[float]:
        """The stored budgets that answer `budget`, ascending."""
        return sorted(stored for stored in self.trials if stored == budget or (self.minimises and stored < budget))

    def stored(self, budget: float, repeats: int) -> Records:
        """The trials that answer `budget`, as they were stored. Gaps are NOT_RUN."""
        trials = self.not_run(1 if self.deterministic else repeats)
        for source in self.sources(budget):
            _overlay(trials, self.trials[source])
        return np.broadcast_to(trials, (repeats, len(self)))

    def status(self, budget: float, repeats: int) -> NDArray[np.int8]:
        """Return what happened at `budget`, as a (repeat, sample) array."""
        if budget == 0:
            return self.untouched(repeats)["status"]
        trials = self.stored(budget, repeats)
        attacked = trials["status"] > Status.CLEAN_ERROR
        # A failed try may still have found an input. That counts from its distance up, and says nothing below it.
        otherwise = np.where(trials["status"] == Status.BROKEN, Status.HELD, trials["status"])
        return np.where(attacked & within(trials["distance"], budget), Status.BROKEN, otherwise).astype(np.int8)

    @property
    def has_settled_tries(self) -> bool:
        return any(trials["settled"].any() for trials in self.trials.values())

    def causes(self, budget: float, repeats: int) -> NDArray[np.int8]:
        """Why each try failed at `budget`, shaped as `status`."""
        failed = self.status(budget, repeats) == Status.FAILED
        return np.where(failed, self.stored(budget, repeats)["cause"], Cause.NONE).astype(np.int8)

    def predictions(self, budget: float, samples: int) -> Records:
        """The first repeat's trials on a prefix of the order, as far as that is complete."""
        layer = self.stored(budget, 1) if budget or self.minimises else self.untouched(1)
        trials = layer[0, :samples]
        first_gap = np.append(trials["status"], Status.NOT_RUN).argmin()
        return trials[:first_gap]

    def updated(self, newer: Self) -> Self:
        """Merge both records. Where both hold a unit, the newer one counts."""
        samples = joined(newer.samples, self.samples[len(newer) :])
        trials = {}
        for budget in self.trials.keys() | newer.trials.keys():
            parts = [record.trials[budget] for record in (self, newer) if budget in record.trials]
            trials[budget] = np.zeros((max(map(len, parts)), len(samples)), parts[0].dtype)
            for part in parts:
                _overlay(trials[budget], part)
        return replace(self, samples=samples, trials=trials, harmless=max(newer.harmless, self.harmless, key=len))

    def cropped(self, size: int, repeats: int, budgets: Iterable[float]) -> Self:
        """The first `size` samples and `repeats` repeats, of the trials that answer these budgets."""
        kept = {source for budget in budgets for source in self.sources(budget)}
        trials = {budget: self.trials[budget][:repeats, :size] for budget in kept}
        return replace(self, samples=self.samples[:size], trials=trials)

    def to_bytes(self, *, packed: bool = True) -> bytes:
        arrays: dict[str, Any] = {
            f"budget {format_budget(budget).replace('/', ' of ')}": trials
            for budget, trials in sorted(self.trials.items())
        }
        if len(self.harmless):
            arrays["harmless"] = self.harmless
        file = io.BytesIO()
        save = np.savez_compressed if packed else np.savez
        save(file, samples=self.samples, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, *, minimises: bool, deterministic: bool) -> Self:
        with np.load(io.BytesIO(content)) as arrays:
            trials = {
                parse_budget(name.removeprefix("budget ").replace(" of ", "/")): _as_type(arrays[name], trial_type)
                for name in arrays
                if name.startswith("budget ")
            }
            harmless = _as_type(arrays.get("harmless", np.zeros(0, SAMPLE)), sample_type)
            return cls(_as_type(arrays["samples"], sample_type), minimises, deterministic, trials, harmless)


def _as_type(stored: Records, type_for: Callable[[int], np.dtype[Any]]) -> Records:
    """Older files lack `cause`, `first_alarm`, `settled`, `log_odds` or `lead`."""
    records = np.zeros(stored.shape, type_for(label_count(stored)))
    for name in stored.dtype.names or ():
        records[name] = stored[name]
    return records


def _overlay(target: Records, source: Records) -> None:
    source = source[: target.shape[0], : target.shape[1]]
    ran = source["status"] != Status.NOT_RUN
    # As opaque bytes, records are copied many times faster than field by field.
    raw = np.dtype((np.void, target.itemsize))
    np.copyto(target[: source.shape[0], : source.shape[1]].view(raw), source.view(raw), where=ran)
