"""Every metric by class, or by a column of the user's data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.comparison.accuracy import Accuracy
from harness.comparison.certificates import Certificates, certified_at
from harness.comparison.corruptions import Corruptions
from harness.comparison.evidence import Evidence
from harness.comparison.ranking import Row
from harness.errors import HarnessError, suggest
from harness.metrics.calibration import calibration
from harness.metrics.intervals import ALPHA, Scores, rate_interval

BY_CLASS = "class"
# With fewer, an interval can span 35 points.
FEWEST_SAMPLES = 30
MOST_VALUES = 1000
EMPTY = "(empty)"


@dataclass(frozen=True)
class _Metric:
    """One model's score per sample, on a prefix of the order."""

    name: str
    scores: Scores
    higher_is_better: bool = True
    counted: NDArray[np.bool_] | None = None


def slice_columns(evidence: Evidence) -> dict[str, list[str]]:
    names, labels = evidence.sample_table["classes"], evidence.clean[0]["label"].tolist()
    columns = {key: [text or EMPTY for text in texts] for key, texts in evidence.sample_table["slices"].items()}
    return {BY_CLASS: [names[label] if names else str(label) for label in labels], **columns}


def slice_rows(
    evidence: Evidence, asked: Sequence[str], accuracy: Accuracy, corruptions: Corruptions, certificates: Certificates
) -> list[Row]:
    rows = []
    for column in asked:
        if column not in (columns := slice_columns(evidence)):
            raise HarnessError(f"{evidence.data.name} has no column {column}. {suggest(column, columns)}")
        values = np.array(columns[column][: evidence.samples_wanted])
        distinct = sorted(set(values.tolist()), key=lambda text: (len(text) * text.isdigit(), text))
        if len(distinct) > MOST_VALUES:
            raise HarnessError(f"The column {column} has over {MOST_VALUES:,} values. Slice by one with fewer.")
        for index, model in enumerate(evidence.models):
            head = {"model": model.name, "column": column}
            for metric in _metrics(evidence, index, accuracy, corruptions, certificates):
                rows += [head | {"metric": metric.name} | row for row in _rates(metric, values, distinct)]
            if model.behaviour.access != "labels":
                rows += [head | {"metric": "ECE"} | row for row in _calibration(evidence, index, values, distinct)]
    return rows


def _metrics(
    evidence: Evidence, index: int, accuracy: Accuracy, corruptions: Corruptions, certificates: Certificates
) -> Iterator[_Metric]:
    yield _Metric("clean accuracy", accuracy.clean[index])
    for threat in accuracy.threat_models():
        yield _Metric(f"worst case, {threat.name}", threat.survived[index])
    for column in evidence.columns:
        held, clean = accuracy.held(column)[index], accuracy.clean.low[index]
        yield _Metric(f"robust accuracy, {column.choice.label}", held)
        yield _Metric(
            f"success rate, {column.choice.label}", Scores(clean - held.high, clean - held.low), False, clean > 0
        )
    for edition in corruptions.editions:
        yield _Metric(f"corruption error, {edition.name}", Scores.exact(edition.wrong[index].mean((0, 1))), False)
    for owner, run, trials in certificates.found:
        if owner == index:
            yield _Metric(f"certified accuracy, {run.title}", Scores.exact(certified_at(trials, run.eps)))


def _rates(metric: _Metric, values: NDArray[Any], distinct: list[str]) -> list[Row]:
    size = min(len(values), len(metric.scores.low))
    members = (values[:size] == np.array(distinct)[:, None]) & (
        True if metric.counted is None else metric.counted[:size]
    )
    fewest, most, counts = members @ metric.scores.low[:size], members @ metric.scores.high[:size], members.sum(1)
    intervals = np.column_stack(rate_interval(fewest, most, counts)).tolist()
    rows = [
        _row(value, count, total / count if count else None, interval)
        for value, total, count, interval in zip(distinct, fewest.tolist(), counts.tolist(), intervals, strict=True)
    ]
    if (worst := _mark_worst(rows, metric.higher_is_better)) is not None:
        # Some slice is always last. This asks whether it lies apart from all the others together.
        alpha = ALPHA / sum(not row["too_small"] for row in rows)
        own = rate_interval(fewest[worst], most[worst], counts[worst], alpha)
        rest = rate_interval(*(each.sum() - each[worst] for each in (fewest, most, counts)))
        rows[worst]["beyond_noise"] = bool(own[1] < rest[0] if metric.higher_is_better else own[0] > rest[1])
    return rows


def _calibration(evidence: Evidence, index: int, values: NDArray[Any], distinct: list[str]) -> list[Row]:
    samples, rows = evidence.clean[index][: evidence.prefix], []
    for value in distinct:
        own = samples[values[: len(samples)] == value]
        result = calibration(own["confidence"], own["prediction"] == own["label"]) if len(own) else None
        rows.append(_row(value, len(own), result.ece if result else None, list(result.interval) if result else [0, 1]))
    _mark_worst(rows, higher_is_better=False)
    return rows


def _row(value: str, samples: int, rate: float | None, interval: list[float]) -> Row:
    return {
        "slice": value,
        "samples": samples,
        "value": rate,
        "value_interval": interval,
        "too_small": samples < FEWEST_SAMPLES,
        "worst": False,
        "beyond_noise": False,
    }


def _mark_worst(rows: list[Row], higher_is_better: bool) -> int | None:
    """Among the slices that are large enough, if there are two or more of those."""
    judged = [index for index, row in enumerate(rows) if not row["too_small"]]
    if len(judged) < 2:
        return None
    worst = min(judged, key=lambda index: rows[index]["value"] * (1 if higher_is_better else -1))
    rows[worst]["worst"] = True
    return worst
