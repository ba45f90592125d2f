"""Attacks from outside, on the common samples: their queries, what a detector sees of them, and transfer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.rank.ranking import ModelRow
from harness.analysis.select.evidence import Column, Evidence
from harness.core.outcomes import Records, Status
from harness.stats.estimates import Bounds, Estimate, Interval, NoEstimate, pairs, rate_estimate
from harness.stats.intervals import rate_interval


@dataclass(frozen=True)
class QueryRow:
    model: str
    attack: str
    # The three lists that follow hold the share that was broken within each of these numbers of queries.
    queries: list[int]
    success_rates: list[float]
    success_rate_bounds: list[Bounds]
    success_rate_intervals: list[Interval]
    # These are None without a success.
    median_queries: float | None
    queries_per_success: float | None
    # The attacker's time at the rate limit, if one was given.
    seconds_per_success: float | None


@dataclass(frozen=True)
class AlarmRow:
    model: str
    attack: str
    adaptive: bool
    # The share of the tries with an alarm.
    detected: Estimate | NoEstimate
    # None without any alarm.
    median_first_alarm: float | None


@dataclass(frozen=True)
class FalseAlarmRow:
    model: str
    flagged: int
    samples: int
    false_alarm_rate: Estimate | NoEstimate


@dataclass(frozen=True)
class TransferRow:
    source: str
    target: str
    attack: str
    success_rate: Estimate


def query_rows(evidence: Evidence, rate_limit: float | None) -> list[QueryRow]:
    rows = []
    for column in evidence.columns:
        if by_model := _counted_trials(evidence, column):
            grid = _grid(max(int(trials["queries"].max()) for trials in by_model))
            for name, trials in zip(evidence.names, by_model, strict=True):
                rows.append(_query_row(name, column.choice.label, trials, grid, rate_limit))
    return rows


def alarm_rows(evidence: Evidence) -> list[AlarmRow]:
    rows = []
    for index, model in enumerate(evidence.models):
        for column in filter(_asks_the_model, evidence.columns if model.spec.defence.detector else ()):
            choice, repeats, tested = column.choice, evidence.repeats[column], evidence.tested[column]
            alarms = column.outcomes[index].stored(choice.budget, repeats)["first_alarm"][:, tested]
            alarms = alarms[alarms > 0]
            detected = rate_estimate(len(alarms) / repeats, len(alarms) / repeats, len(tested))
            median = float(np.median(alarms)) if len(alarms) else None
            rows.append(AlarmRow(model.name, choice.label, choice.attack.method.evades_detection, detected, median))
    return rows


def false_alarm_rows(evidence: Evidence) -> list[FalseAlarmRow]:
    rows = []
    for model in evidence.models:
        if model.spec.defence.detector and (counts := evidence.runs[model][-1].false_alarms):
            flagged, sent = counts
            rows.append(FalseAlarmRow(model.name, flagged, sent, rate_estimate(flagged, flagged, sent)))
    return rows


def transfer_rows(evidence: Evidence, ranked: Sequence[ModelRow]) -> list[TransferRow]:
    rows = []
    for column in evidence.columns:
        label, source = column.choice.label, column.choice.attack.method.source
        for model in ranked:
            if source is not None and (interval := model.success_rate_interval[label]):
                success = Estimate(model.success_rate[label], model.success_bounds(label), interval)
                rows.append(TransferRow(source, model.name, label, success))
    return rows


def _asks_the_model(column: Column) -> bool:
    return column.choice.attack.access in ("scores", "labels") and column.choice.attack.role.is_adversarial


def _counted_trials(evidence: Evidence, column: Column) -> list[Records]:
    """Each model's trials, shaped (repeat, sample). Empty unless the queries of all are known per sample.

    A minimising attack counted its queries up to where it stopped, so it answers that budget alone.
    """
    if not (_asks_the_model(column) and column.choice.attack.method.counts_queries):
        return []
    by_model = []
    for outcomes in column.outcomes:
        if column.choice.budget not in outcomes.trials:
            return []
        trials = outcomes.trials[column.choice.budget][: evidence.repeats[column], evidence.tested[column]]
        if (trials["status"] == Status.NOT_RUN).any():
            return []
        by_model.append(trials)
    return by_model


def _grid(most: int) -> list[int]:
    """1, 2, 5, 10, 20 and so on, up to `most`."""
    round_numbers = [digit * 10**power for power in range(10) for digit in (1, 2, 5)]
    return [*(number for number in round_numbers if number < most), most]


def _query_row(model: str, attack: str, trials: Records, grid: list[int], rate_limit: float | None) -> QueryRow:
    repeats, samples = trials.shape
    needed = trials["queries"][trials["status"] == Status.BROKEN]
    fewest = np.searchsorted(np.sort(needed), grid, side="right") / repeats
    most = fewest + (trials["status"] == Status.FAILED).sum() / repeats
    median = None
    per_success = None
    seconds = None
    if len(needed):
        median = float(np.median(needed))
        per_success = float(trials["queries"].sum() / len(needed))
        if rate_limit:
            seconds = per_success / rate_limit
    return QueryRow(
        model=model,
        attack=attack,
        queries=grid,
        success_rates=(fewest / samples).tolist(),
        success_rate_bounds=pairs(fewest / samples, most / samples),
        success_rate_intervals=pairs(*rate_interval(fewest, most, samples)),
        median_queries=median,
        queries_per_success=per_success,
        seconds_per_success=seconds,
    )
