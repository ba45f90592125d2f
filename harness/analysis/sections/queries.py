"""The success of black-box attacks against their queries, on the common samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.analysis.display import CardPart, Chart, Panel, Placement, RateLine, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Interval, pairs
from harness.analysis.evidence import Column, Evidence
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import MISSING, percent, rounded_in_words, warning_mark
from harness.core.outcomes import Records, Status
from harness.stats.figures import Bounds
from harness.stats.intervals import rate_interval

SUCCESS_LIMIT = 0.1
SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}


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
class QuerySection(Section):
    queries: list[QueryRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        rows = []
        for column in inputs.evidence.columns:
            by_model = _counted_trials(inputs.evidence, column)
            if not by_model:
                continue
            grid = _grid(max(int(trials["queries"].max()) for trials in by_model))
            for name, trials in zip(inputs.evidence.names, by_model, strict=True):
                rows.append(_query_row(name, column.choice.label, trials, grid, inputs.query.rate_limit))
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        rate_limit = document.query.rate_limit
        header = ["attack", "model", "success %", "median queries", "queries per success"]
        if rate_limit:
            header.append(f"time per success at {rate_limit:.3g}/s")
        rows = []
        for row in self.queries:
            cells = [
                document.attack_by_label[row.attack].heading,
                row.model,
                warning_mark(document.model_by_name[row.model], [row.attack]) + percent(row.success_rate_bounds[-1]),
                _count_text(row.median_queries),
                _count_text(row.queries_per_success),
            ]
            if rate_limit:
                cells.append(_duration_text(row.seconds_per_success))
            rows.append(cells)
        caption = "The median is over successes. Per success counts the queries spent on samples that held, too."
        placement = Placement.EVERYWHERE if rate_limit else Placement.PAPER
        return [Table("Queries", header, rows, caption, text_columns=2, placement=placement, model_column=1)]

    def chart(self, document: StoredDocument) -> Chart:
        panels = []
        for attack in document.attacks:
            rows = [row for row in self.queries if row.attack == attack.label]
            if rows:
                lines = [RateLine(row.model, row.queries, row.success_rate_bounds) for row in rows]
                panels.append(Panel(attack.heading, "queries per sample", lines))
        caption = "The share of the common samples that a black-box attack broke within so many queries each."
        return Chart("Success against queries", caption, "success rate", panels, x_axis="counts", y_max=None)

    def card_part(self, document: StoredDocument) -> CardPart:
        is_monitored = "defence.detector" in document.models[0].settings
        safeguards = []
        for row in self.queries:
            if row.success_rate_intervals[-1][0] <= SUCCESS_LIMIT:
                continue
            attack = document.attack_by_label[row.attack].record
            has_namesake = sum(other.record.label == attack.label for other in document.attacks) > 1
            remedy = "Limit queries per user" if is_monitored else "Limit and monitor queries per user"
            if attack.access == "scores":
                remedy += ", and return labels without scores"
            safeguards.append(
                f"{row.attack if has_namesake else attack.label} breaks "
                f"{rounded_in_words(row.success_rate_bounds[-1])} of samples from outside, "
                f"with a median of {_count_text(row.median_queries)} queries. {remedy}."
            )
        return CardPart(tables=self.tables(document), safeguards=safeguards)


def _counted_trials(evidence: Evidence, column: Column) -> list[Records]:
    """Each model's trials, shaped (repeat, sample). Empty unless the queries of all are known per sample.

    A minimising attack counted its queries up to where it stopped, so it answers that budget alone.
    """
    attack = column.choice.attack
    if attack.access not in ("scores", "labels") or not attack.role.is_adversarial or not attack.method.counts_queries:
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


def _count_text(count: float | None) -> str:
    return MISSING if count is None else f"{count:,.0f}"


def _duration_text(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    for unit, length in SECONDS_PER_UNIT.items():
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"
