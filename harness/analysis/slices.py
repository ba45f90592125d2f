"""Every metric by class, or by a column of the user's data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.analysis.accuracy import Accuracy
from harness.analysis.certificates import Certificates
from harness.analysis.corruptions import Corruptions
from harness.analysis.evidence import Evidence
from harness.analysis.ranking import Row
from harness.core.errors import HarnessError, suggest
from harness.stats.answers import certified_at, unanswered, wrong_answers
from harness.stats.calibration import calibration
from harness.stats.figures import Worse, rate_figure
from harness.stats.intervals import ALPHA, Scores, rate_interval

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
    names, labels = evidence.class_names, evidence.clean[0]["label"].tolist()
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
        held = accuracy.held(column)
        yield _Metric(f"robust accuracy, {column.choice.label}", held[index])
        correct = accuracy.clean.low[index] > 0
        yield _Metric(f"success rate, {column.choice.label}", accuracy.lost(held)[index], False, correct)
    clean = evidence.clean[index]
    for edition in corruptions.editions:
        wrong = wrong_answers(edition.trials[index], clean["label"][: edition.trials.shape[-1]])
        errors = Scores(wrong.low.mean((0, 1)), wrong.high.mean((0, 1)))
        yield _Metric(f"corruption error, {edition.name}", errors, False)
    for owner, run, trials in certificates.found:
        if owner == index:
            yield _Metric(f"certified accuracy, {run.title}", certified_at(trials, clean, run.eps))


def _rates(metric: _Metric, values: NDArray[Any], distinct: list[str]) -> list[Row]:
    size = min(len(values), len(metric.scores.low))
    members = (values[:size] == np.array(distinct)[:, None]) & (
        True if metric.counted is None else metric.counted[:size]
    )
    fewest, most, counts = members @ metric.scores.low[:size], members @ metric.scores.high[:size], members.sum(1)
    worse: Worse = "low" if metric.higher_is_better else "high"
    rows = [
        _row(value, count, rate_figure("value", low, high, count, worse))
        for value, low, high, count in zip(distinct, fewest.tolist(), most.tolist(), counts.tolist(), strict=True)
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
        figure: Row = {"value": None, "value_bounds": None, "value_interval": [0, 1]}
        if len(own):
            result = calibration(own["confidence"], own["prediction"] == own["label"], unanswered(own))
            figure = {"value": result.ece, "value_bounds": list(result.bounds), "value_interval": list(result.interval)}
        rows.append(_row(value, len(own), figure))
    _mark_worst(rows, higher_is_better=False)
    return rows


def _row(value: str, samples: int, figure: Row) -> Row:
    return {
        "slice": value,
        "samples": samples,
        **figure,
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
