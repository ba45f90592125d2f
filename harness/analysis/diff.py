"""The samples on which one of two models fails and the other does not."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from harness.analysis.checks.masking import Masking, MaskingWarning
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Column, Evidence, Scope
from harness.analysis.select.gather import gather
from harness.core.dataset import class_name, label_set_text, labels_of
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.core.outcomes import Records, Status
from harness.core.source import ClassNames

Side = Literal["baseline", "candidate"]
Outcome = Literal["broken", "clean_error", "false_positive"]
SIDES: tuple[Side, Side] = ("baseline", "candidate")


class DiffRequest(Settings):
    # Stored models, each by name, run id or a glob that matches one.
    baseline: str
    candidate: str
    # Empty stands for every attack that has run on either model.
    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    evade: ClassNames = ()
    protocol: Scope = Scope()

    def evidence(self, catalogue: Catalogue) -> Evidence:
        """Gather the evidence of the baseline, then that of the candidate."""
        baseline, candidate = catalogue.one_model(self.baseline), catalogue.one_model(self.candidate)
        if baseline.hash == candidate.hash:
            raise HarnessError(
                f"{baseline.name} and {candidate.name} are the same model, so no sample differs. "
                "Name another; `harness list` shows them all."
            )
        evidence = gather(catalogue, [baseline, candidate], self.attacks, self.protocol, self.dataset, self.evade)
        evidence.require_attacks()
        return evidence


@dataclass(frozen=True)
class SampleRow:
    """A sample that one model fails on. All that follows `fails` is about that model."""

    sample_id: int
    path: str | None
    label: int
    label_name: str
    # None for a clean error.
    attack: str | None
    fails: Side
    outcome: Outcome
    # The prediction and the distance are those of the first repeat that broke it.
    prediction: int
    prediction_name: str
    distance: float | None
    repeats_broken: int | None


@dataclass(frozen=True)
class Counts:
    """How the samples fared under one attack. Each is in exactly one of the counts after `repeats`."""

    # None for clean predictions.
    attack: str | None
    samples: int
    repeats: int | None
    only_candidate: int
    only_baseline: int
    both: int
    neither: int
    # Under an attack: samples that one model or both get wrong without it.
    clean_errors: int
    unknown: int
    unknown_ids: list[int]
    # Whether the samples are the harmless ones of `evade`, on which to fail is to flag them.
    harmless: bool


@dataclass(frozen=True, eq=False)
class Listing:
    """The samples that one model alone fails on, in the order in which they were attacked."""

    fails: Side
    model: str
    # None for clean errors.
    column: Column | None
    rows: list[SampleRow]
    # What the samples are called where there is no attack.
    errors: str


@dataclass(frozen=True)
class DiffResult:
    evidence: Evidence
    # The evidence of each attack alone, and last that of the clean predictions.
    parts: list[Evidence]
    counts: list[Counts]
    listings: list[Listing]
    warnings: list[MaskingWarning]

    @property
    def rows(self) -> list[SampleRow]:
        return [row for listing in self.listings for row in listing.rows]


def diff_result(evidence: Evidence) -> DiffResult:
    parts = [_Part(evidence.narrowed([column])) for column in evidence.columns] + [_Part(evidence.narrowed([]))]
    if evidence.harmless.size:
        parts.append(_Part(evidence.narrowed([]), harmless=True))
    return DiffResult(
        evidence=evidence,
        parts=[part.evidence for part in parts],
        counts=[part.counts() for part in parts],
        listings=[listing for part in parts for side in reversed(SIDES) if (listing := part.listing(side)).rows],
        warnings=Masking(evidence).warnings,
    )


class _Part:
    """Both models under the one attack of `evidence`, or without an attack if it has none."""

    def __init__(self, evidence: Evidence, *, harmless: bool = False) -> None:
        self.evidence = evidence
        self._harmless = harmless
        self._column = next(iter(evidence.columns), None)
        self._attack = self._column.choice.selector if self._column else None
        self._repeats = evidence.repeats[self._column] if self._column else None
        self._samples = evidence.samples[: evidence.prefix]
        # These are shaped (model, position).
        correct = evidence.correct[:, : evidence.prefix]
        wrong = ~correct & ~evidence.unanswered[:, : evidence.prefix]
        if harmless:
            self._samples = evidence.harmless[0]
            wrong, correct = evidence.flagged.low > 0, evidence.flagged.high == 0
        if self._column and self._repeats:
            self._status = self._column.status(self._column.choice.budget, self._repeats, evidence.prefix)
            self._fails = (self._status == Status.BROKEN).any(1) & correct
            self._holds = (self._status == Status.HELD).all(1) & correct
            self._clean_errors = wrong.any(0)
        else:
            self._fails = wrong
            self._holds = correct
            self._clean_errors = np.zeros(len(self._samples), bool)

    def counts(self) -> Counts:
        unknown = ~(self._fails | self._holds).all(0) & ~self._clean_errors
        return Counts(
            attack=self._attack,
            samples=len(self._samples),
            repeats=self._repeats,
            only_candidate=int(self._only("candidate").sum()),
            only_baseline=int(self._only("baseline").sum()),
            both=int(self._fails.all(0).sum()),
            neither=int(self._holds.all(0).sum()),
            clean_errors=int(self._clean_errors.sum()),
            unknown=int(unknown.sum()),
            unknown_ids=self._samples["id"][unknown].tolist(),
            harmless=self._harmless,
        )

    def listing(self, side: Side) -> Listing:
        index = SIDES.index(side)
        paths = [] if self._harmless else self.evidence.sample_table["paths"]
        outcome: Outcome = "broken" if self._column else "false_positive" if self._harmless else "clean_error"
        failures = self._failures(index)
        rows = []
        for position in np.flatnonzero(self._only(side)).tolist():
            label = int(self._samples["label"][position])
            prediction = int(failures["prediction"][position])
            rows.append(
                SampleRow(
                    sample_id=int(self._samples["id"][position]),
                    path=paths[position] if paths else None,
                    label=label,
                    label_name=self._name(self._samples[position], "truth", label),
                    attack=self._attack,
                    fails=side,
                    outcome=outcome,
                    prediction=prediction,
                    prediction_name=self._name(failures[position], "given", prediction),
                    distance=float(f"{failures['distance'][position]:.6g}") if self._column else None,
                    repeats_broken=int((self._status[index, :, position] == Status.BROKEN).sum())
                    if self._column
                    else None,
                )
            )
        errors = "false positives" if self._harmless else self.evidence.words.clean_errors
        return Listing(side, self.evidence.names[index], self._column, rows, errors)

    def _name(self, record: Records, field: str, number: int) -> str:
        """Name a class, or for a multi-label model the labels in this field of the record."""
        labels = self.evidence.sample_table.get("labels")
        return (
            label_set_text(labels_of(record[field], labels))
            if labels
            else class_name(self.evidence.class_names, number)
        )

    def _only(self, side: Side) -> NDArray[np.bool_]:
        index = SIDES.index(side)
        return self._fails[index] & self._holds[1 - index]

    def _failures(self, index: int) -> Records:
        """For each position, the model's first broken trial, or without an attack its clean prediction."""
        if not (self._column and self._repeats):
            return self.evidence.harmless[index] if self._harmless else self.evidence.clean[index]
        trials = self._column.outcomes[index].stored(self._column.choice.budget, self._repeats)
        first = (self._status[index] == Status.BROKEN).argmax(0)
        return trials[first, np.arange(len(first))]
