"""Every metric by class, or by a column of the user's data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from harness.analysis.json_keys import NOT_IN_JSON
from harness.analysis.rank.pools import Accuracy
from harness.analysis.sections.confidence import stored_certificates
from harness.analysis.sections.corruptions import Edition
from harness.analysis.select.evidence import Evidence
from harness.core.budgets import format_budget
from harness.core.errors import HarnessError, suggest
from harness.core.outcomes import Records
from harness.stats.answers import certified_at, unanswered, wrong_answers
from harness.stats.calibration import calibration
from harness.stats.estimates import Estimate, NoEstimate, Worse, rate_estimate
from harness.stats.intervals import ALPHA, Scores, rate_interval
from harness.stats.untested import Changed
from harness.store.records.models import StoredModel

BY_CLASS = "class"
# With fewer, an interval can span 35 points.
FEWEST_SAMPLES = 30
MOST_VALUES = 1000
EMPTY = "(empty)"
FLAGGED = "yes"


class Basis(Enum):
    """The samples that a metric is taken over."""

    # Clean accuracy, which has the most samples and so gives a slice's size.
    WHOLE_SLICE = auto()
    # A success rate, which the table of slices leaves to the JSON.
    CORRECT_SAMPLES = auto()
    EVALUATED_SAMPLES = auto()


@dataclass(frozen=True)
class SliceRow:
    model: str
    column: str
    metric: str
    slice: str
    samples: int
    value: Estimate | NoEstimate
    too_small: bool
    worst: bool
    # Whether the worst slice trails all the others together.
    beyond_noise: bool
    basis: Annotated[Basis, NOT_IN_JSON]
    # The metric with the plain name of its threat.
    title: Annotated[str, NOT_IN_JSON]


@dataclass(frozen=True)
class _Metric:
    """One model's score per sample, on a prefix of the order."""

    name: str
    scores: Scores
    worse: Worse = "low"
    basis: Basis = Basis.EVALUATED_SAMPLES
    # The samples of that prefix that have a score, if not all do.
    counted: NDArray[np.bool_] | None = None
    # What people read, where that is not the name.
    title: str = ""


@dataclass(frozen=True)
class _Slicing:
    """One model's samples, cut by one column."""

    model: str
    column: str
    slices: list[str]
    # Shaped (slice, sample).
    members: NDArray[np.bool_]

    def row(self, metric: str, index: int, samples: int, value: Estimate | NoEstimate, basis: Basis) -> SliceRow:
        return SliceRow(
            model=self.model,
            column=self.column,
            metric=metric,
            slice=self.slices[index],
            samples=samples,
            value=value,
            too_small=samples < FEWEST_SAMPLES,
            worst=False,
            beyond_noise=False,
            basis=basis,
            title=metric,
        )


def slice_rows(accuracy: Accuracy, editions: Sequence[Edition], columns: Sequence[str]) -> list[SliceRow]:
    evidence = accuracy.evidence
    rows = []
    for column in columns:
        for index, model in enumerate(evidence.models):
            slicing = _Slicing(model.name, column, *_slices_of(evidence, model, column))
            for metric in _metrics(accuracy, editions, index):
                rows += _rate_rows(slicing, metric, accuracy.clean.low[index] > 0)
            if model.behaviour.can_be_calibrated and not evidence.evaded:
                rows += _calibration_rows(slicing, evidence.clean[index][: evidence.prefix])
    return rows


def slice_columns(evidence: Evidence, model: StoredModel) -> dict[str, list[str]]:
    """Every column that the samples can be sliced by, with its value for each sample."""
    names = evidence.class_names
    columns = {BY_CLASS: [names[label] if names else str(label) for label in evidence.clean[0]["label"].tolist()]}
    for column, flags in evidence.flags(model).items():
        columns[column] = [FLAGGED if flag else "no" for flag in flags]
    for column, texts in evidence.sample_table["slices"].items():
        columns[column] = [text or EMPTY for text in texts]
    return columns


def _slices_of(evidence: Evidence, model: StoredModel, column: str) -> tuple[list[str], NDArray[np.bool_]]:
    """The column's distinct values, and which samples have each."""
    columns = slice_columns(evidence, model)
    if column not in columns and any(column in evidence.flags(other) for other in evidence.models):
        raise HarnessError(f"{model.name} does not show what the slice {column} needs. Leave one of the two out.")
    if column not in columns:
        raise HarnessError(
            f"{evidence.data.name} has no column {column} to slice by. Only those whose values repeat are stored. "
            f"{suggest(column, columns)}"
        )
    values = np.array(columns[column][: evidence.samples_wanted])
    slices = sorted(set(values.tolist()), key=_numbers_in_order)
    if len(slices) > MOST_VALUES:
        raise HarnessError(f"The column {column} has over {MOST_VALUES:,} values. Slice by one with fewer.")
    return slices, values == np.array(slices)[:, None]


def _numbers_in_order(text: str) -> tuple[int, str]:
    """A text that begins with a number, such as `6 to 10`, is ordered by that number."""
    return len(text) - len(text.lstrip("0123456789")), text


def _metrics(accuracy: Accuracy, editions: Sequence[Edition], index: int) -> Iterator[_Metric]:
    evidence, words = accuracy.evidence, accuracy.evidence.words
    yield _Metric(words.clean, accuracy.clean[index], basis=Basis.WHOLE_SLICE)
    for pool in accuracy.pools:
        name, title = f"{pool.figure}, {pool.name}", f"{pool.figure} with {pool.title}"
        yield _Metric(name, pool.survived[index], counted=pool.counted, title=title)
    for column in evidence.columns:
        label, budget = column.choice.label, column.choice.budget
        counted = accuracy.counted(column, budget)
        yield _Metric(f"{words.robust}, {label}", accuracy.held(column, budget)[index], counted=counted)
        lost = accuracy.lost(accuracy.held_per_try(column, budget), counted)[index]
        yield _Metric(f"success rate, {label}", lost, "high", Basis.CORRECT_SAMPLES, counted)
    clean = evidence.clean[index]
    for edition in editions:
        wrong = wrong_answers(edition.trials[index], clean["label"][: edition.samples])
        changed = Changed.of(edition.trials[index]).counts
        forms = changed.sum((0, 1))
        errors = Scores(*((bound * changed).sum((0, 1)) / forms.clip(1) for bound in (wrong.low, wrong.high)))
        yield _Metric(f"corruption {words.error}, {edition.name}", errors[forms > 0], "high", counted=forms > 0)
    for run, trials in stored_certificates(evidence, evidence.models[index]):
        name = f"certified {words.figure}, {run.title}"
        title = f"certified {words.figure} at an L2 radius of {format_budget(run.eps)}, {run.attack.full_label}"
        yield _Metric(name, certified_at(trials, clean, run.eps), title=title)


def _rate_rows(slicing: _Slicing, metric: _Metric, correct: NDArray[np.bool_]) -> list[SliceRow]:
    positions = np.arange(len(metric.scores.low)) if metric.counted is None else np.flatnonzero(metric.counted)
    positions = positions[positions < slicing.members.shape[1]]
    size = len(positions)
    members = slicing.members[:, positions]
    if metric.basis is Basis.CORRECT_SAMPLES:
        members = members & correct[positions]
    fewest = members @ metric.scores.low[:size]
    most = members @ metric.scores.high[:size]
    counts = members.sum(1)
    rows = []
    for index, count in enumerate(counts.tolist()):
        value = rate_estimate(fewest[index], most[index], count, metric.worse)
        row = slicing.row(metric.name, index, count, value, metric.basis)
        rows.append(replace(row, title=metric.title or metric.name))
    worst = _worst(rows, metric.worse)
    if worst is not None:
        # Some slice is always last. This asks whether it lies apart from all the others together.
        alpha = ALPHA / sum(not row.too_small for row in rows)
        low, high = rate_interval(fewest[worst], most[worst], counts[worst], alpha)
        rest_low, rest_high = rate_interval(_rest(fewest, worst), _rest(most, worst), _rest(counts, worst))
        apart = high < rest_low if metric.worse == "low" else low > rest_high
        rows[worst] = replace(rows[worst], worst=True, beyond_noise=bool(apart))
    return rows


def _rest(totals: NDArray[Any], left_out: int) -> float:
    return totals.sum() - totals[left_out]


def _calibration_rows(slicing: _Slicing, samples: Records) -> list[SliceRow]:
    rows = []
    for index, members in enumerate(slicing.members):
        chosen = samples[members[: len(samples)]]
        value: Estimate | NoEstimate = NoEstimate((0, 1))
        if len(chosen):
            result = calibration(chosen["confidence"], chosen["prediction"] == chosen["label"], unanswered(chosen))
            value = Estimate(result.ece, result.bounds, result.interval)
        rows.append(slicing.row("ECE", index, len(chosen), value, Basis.EVALUATED_SAMPLES))
    worst = _worst(rows, "high")
    if worst is not None:
        rows[worst] = replace(rows[worst], worst=True)
    return rows


def _worst(rows: list[SliceRow], worse: Worse) -> int | None:
    """The index of the worst slice among those that are large enough, if there are two or more of those."""
    judged = {
        index: row.value.value
        for index, row in enumerate(rows)
        if isinstance(row.value, Estimate) and not row.too_small
    }
    if len(judged) < 2:
        return None
    pick = min if worse == "low" else max
    return pick(judged, key=lambda index: judged[index])
