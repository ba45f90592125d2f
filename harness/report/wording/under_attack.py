"""The tables and charts of the sections on attacks."""

from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.changes import ChangeRow
from harness.analysis.sections.metrics import CurveRow, MetricRow
from harness.core.dataset import class_name
from harness.core.words import capitalised
from harness.report.blocks import Chart, Level, Panel, RateLine, Table
from harness.report.wording.figures import (
    MISSING,
    at_most,
    estimate_text,
    heading,
    over_repeats,
    percent,
    points,
    success_text,
    threat_heading,
    threat_text,
    value_text,
    warning_mark,
)
from harness.stats.estimates import Estimate, NoEstimate, bounds_text

FEATURES_NAMED = 5
SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}


def cost_table(ranking: StoredRanking) -> Table:
    attacks = {pool.name: pool.attacks for pool in ranking.pools}
    rows = []
    for row in ranking.sections.costs:
        model, gains = ranking.model_by_name[row.model], row.robust_accuracy_change_bounds
        cells = [row.model, row.baseline or MISSING]
        cells += [warning_mark(model, labels) + points(gains[threat]) for threat, labels in attacks.items()]
        times = [_time_text(row.train_seconds, "s"), _time_text(row.latency_ms, "ms")]
        rows.append([*cells, points(row.clean_accuracy_change_bounds), *times])
    caption = (
        f"{capitalised(ranking.words.subject)} changes in points. "
        f"Latency is per {ranking.evidence.domain.sample_name} in a batch. "
        "Times were taken when each model was stored, not side by side, so they compare only roughly."
    )
    header = [
        "model",
        "against",
        *(threat_heading(ranking, threat) for threat in attacks),
        "clean",
        "training",
        "latency",
    ]
    return Table("What defences gain and cost", header, rows, caption, text_columns=2)


def at_chosen_budgets(ranking: StoredRanking) -> list[MetricRow]:
    """The metrics by attack, and then by rank. Those at other budgets are in the curves and the JSON."""
    rows = {(row.attack, row.budget, row.model): row for row in ranking.sections.metrics}
    keys = [(attack.label, attack.budget, model.name) for attack in ranking.attacks for model in ranking.models]
    return [rows[key] for key in keys if key in rows]


def metric_table(ranking: StoredRanking) -> Table:
    words = ranking.words
    curves = {(row.model, row.attack): row for row in ranking.sections.curves}
    rows = []
    for row in at_chosen_budgets(ranking):
        curve, worst_class = curves[row.model, row.attack], class_name(ranking.evidence.class_names, row.worst_class)
        rows.append(
            [
                _heading(ranking, row.attack),
                row.model,
                warning_mark(ranking.model_by_name[row.model], [row.attack]) + robust_accuracy_text(row),
                *map(value_text, (row.robustness_gap, row.success_rate_plain, row.success_rate_conditional)),
                percent(curve.area_bounds) if curve.area_bounds else MISSING,
                _median_text(curve),
                f"{worst_class}: {value_text(row.worst_class_robust_accuracy)}",
            ]
        )
    header = ["attack", "model", words.robust, "gap", "plain success", "conditional success"]
    header += ["curve area", "median distance", "worst class"]
    caption = (
        f"In %, except the distance. Plain success counts {words.clean_errors}; conditional success leaves them out."
    )
    if words.evaded:
        # There is only one class.
        header, *rows = (cells[:-1] for cells in (header, *rows))
    return Table("Per attack", header, rows, f"{caption} {over_repeats(words)}", text_columns=2, level=Level.DETAIL)


def robust_accuracy_text(row: MetricRow) -> str:
    return at_most(row.is_strong) + estimate_text(row.robust_accuracy)


def class_table(ranking: StoredRanking) -> Table:
    cells: dict[tuple[str, str], list[str]] = {}
    for row in () if ranking.evidence.evaded else ranking.sections.classes:
        cells.setdefault((row.attack, row.model), []).append(value_text(row.robust_accuracy))
    rows = [[_heading(ranking, attack), model, *values] for (attack, model), values in cells.items()]
    classes = {row.label: f"{row.class_name} (n={row.samples})" for row in ranking.sections.classes}
    header = ["attack", "model", *classes.values()]
    return Table("Per class", header, rows, "Robust accuracy in %.", text_columns=2, level=Level.DETAIL)


def query_table(ranking: StoredRanking) -> Table:
    rate_limit = ranking.query.rate_limit
    header = ["attack", "model", "success %", "median queries", "queries per success"]
    header += [f"time per success at {rate_limit:.3g}/s"] if rate_limit else []
    rows = [
        [
            _heading(ranking, row.attack),
            row.model,
            warning_mark(ranking.model_by_name[row.model], [row.attack]) + percent(row.success_rate_bounds[-1]),
            *map(count_text, (row.median_queries, row.queries_per_success)),
            *([_duration_text(row.seconds_per_success)] if rate_limit else []),
        ]
        for row in ranking.sections.queries
    ]
    caption = "The median is over successes. Per success counts the queries spent on samples that held, too."
    level = Level.SUMMARY if rate_limit else Level.PAPER
    return Table("Queries", header, rows, caption, text_columns=2, model_column=1, level=level)


def query_chart(ranking: StoredRanking) -> Chart:
    by_attack: dict[str, list[RateLine]] = {}
    for row in ranking.sections.queries:
        by_attack.setdefault(row.attack, []).append(RateLine(row.model, row.queries, row.success_rate_bounds))
    panels = [Panel(_heading(ranking, label), "queries per sample", lines) for label, lines in by_attack.items()]
    caption = "The share of the common samples that a black-box attack broke within so many queries each."
    return Chart("Success against queries", caption, "success rate", panels, x_axis="counts", y_max=None)


def monitoring_tables(ranking: StoredRanking) -> list[Table]:
    alarms = [
        [
            _heading(ranking, row.attack),
            row.model,
            estimate_text(row.detected),
            MISSING if row.median_first_alarm is None else f"{row.median_first_alarm:,g}",
            success_text(ranking.model_by_name[row.model], row.attack),
        ]
        for row in ranking.sections.detections
    ]
    header = ["attack", "model", "detected %", "first alarm at query", "success % despite refusals"]
    caption = "The first alarm is the median over the detected tries. The attacker goes on after each refusal."
    under_attack = Table("Query monitoring", header, alarms, caption, text_columns=2, model_column=1)
    false_alarms = [
        [row.model, f"{row.flagged:,} of {row.samples:,}", _fine_text(row.false_alarm_rate)]
        for row in ranking.sections.false_alarms
    ]
    caption = f"The test data arrives in one history. {capitalised(ranking.words.clean)} does not count these refusals."
    return [
        under_attack,
        Table("False alarms", ["model", "clean samples flagged", "%"], false_alarms, caption, model_column=0),
    ]


def transfer_table(ranking: StoredRanking) -> Table:
    rows: dict[str, list[str]] = {}
    for row in ranking.sections.transfer:
        attack = ranking.attack_by_label[row.attack]
        settings = "".join(f":{key}={value}" for key, value in attack.record.changed.items() if key != "source")
        name = f"{row.source}{settings}, {threat_text(attack)}"
        rows.setdefault(row.attack, [name]).append(estimate_text(row.success_rate))
    header = ["source \\ target", *(model.name for model in ranking.models)]
    return Table("Transfer", header, list(rows.values()), "Success rate in % of inputs crafted on the row's model.")


def change_size_table(ranking: StoredRanking) -> Table:
    measures = dict.fromkeys(row.measure for row in ranking.sections.changes)
    grouped: dict[tuple[str, str], dict[str, ChangeRow]] = {}
    for row in ranking.sections.changes:
        grouped.setdefault((row.attack, row.model), {})[row.measure] = row
    rows = []
    for (attack, model), by_measure in grouped.items():
        cells = [_mean_text(by_measure.get(measure)) for measure in measures]
        rows.append([_heading(ranking, attack), model, str(max(row.successes for row in by_measure.values())), *cells])
    header = ["attack", "model", "successes", *(measure.replace("_", " ") for measure in measures)]
    cautions = (ranking.evidence.domain.display.measures[measure] for measure in measures)
    caption = " ".join(["Means over one success for each broken sample.", *filter(None, cautions)])
    return Table("Size of the changes", header, rows, caption, text_columns=2, model_column=1)


def feature_table(ranking: StoredRanking) -> Table:
    grouped: dict[tuple[str, str], list[str]] = {}
    for row in ranking.sections.features:
        grouped.setdefault((row.attack, row.model), []).append(f"{row.feature} {row.share:.0%}")
    rows = [
        [_heading(ranking, attack), model, ", ".join(uses[:FEATURES_NAMED])]
        for (attack, model), uses in grouped.items()
    ]
    caption = "The share of the successes that changed each feature. Changes that a success did not need are undone."
    header = ["attack", "model", "features"]
    return Table("Features that the attacks use most", header, rows, caption, text_columns=3, model_column=1)


def _heading(ranking: StoredRanking, label: str) -> str:
    return heading(ranking.attack_by_label[label])


def _median_text(curve: CurveRow) -> str:
    low, high = curve.median_perturbation_bounds or (None, None)
    if low is not None and high is not None:
        return bounds_text(low, high, ".3g")
    return f"at least {low:.3g}" if low else MISSING


def _mean_text(row: ChangeRow | None) -> str:
    if row is None:
        return MISSING
    if row.mean_interval is None:
        return f"{row.mean:.2f}"
    low, high = row.mean_interval
    return f"{row.mean:.2f} [{low:.2f}, {high:.2f}]"


def _fine_text(rate: Estimate | NoEstimate) -> str:
    """Write a rate in percent, with two decimals. A tolerable rate of false alarms is too small for one."""
    if isinstance(rate, NoEstimate):
        return MISSING
    low, high = rate.interval
    return f"{100 * rate.value:.2f} [{100 * low:.2f}, {100 * high:.2f}]"


def _time_text(time: float | None, unit: str) -> str:
    return MISSING if time is None else f"{time:.3g} {unit}"


def count_text(count: float | None) -> str:
    return MISSING if count is None else f"{count:,.0f}"


def _duration_text(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    for unit, length in SECONDS_PER_UNIT.items():
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"
