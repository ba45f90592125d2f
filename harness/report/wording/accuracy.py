"""The accuracy that attacks leave and that is proved: the main table, and the chart against the budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.rank.groups import GroupRow, mean_ends
from harness.analysis.rank.ranking import ModelRow
from harness.analysis.sections.budgets import BudgetRow
from harness.analysis.select.groups import short_key
from harness.core.words import capitalised
from harness.report.blocks import Chart, Panel, RateLine, Table
from harness.report.wording.evasion_costs import median_cost_columns
from harness.report.wording.figures import (
    MISSING,
    WARNING_MARK,
    at_most,
    estimate_text,
    percent,
    ranks_text,
    rate_text,
    threat_heading,
    warning_mark,
)
from harness.report.wording.operating_points import harmless_caption, operating_point_columns
from harness.stats.estimates import Estimate

UNION_HEADING = "These threats at once"


@dataclass(frozen=True)
class Contender:
    """A model, or a group of models."""

    name: str
    members: Sequence[str]
    row: ModelRow | GroupRow


@dataclass(frozen=True)
class _Figure:
    estimate: Estimate
    is_upper_bound: bool = False
    in_doubt: bool = False


def contenders(ranking: Ranking, *, of_models: bool = False) -> list[Contender]:
    """Return what the verdict chooses among, the most robust first. Failed tries count as successes."""
    found = [Contender(model.name, [model.name], model) for model in ranking.models]
    if ranking.grouping and not of_models:
        names = ranking.grouping.spoken_names
        found = [Contender(names[group.name], group.members, group) for group in ranking.grouping.groups]
    return sorted(found, key=lambda each: each.row.mean_success_rate.bounds[1] if each.row.mean_success_rate else 0)


def accuracy_table(
    ranking: StoredRanking, *, of_models: bool = False, intervals: bool = True, most_threats: int | None = None
) -> Table:
    """Tabulate the clean accuracy and what each threat leaves.

    Args:
        ranking: The comparison.
        of_models: Give each model a row, although there are groups.
        intervals: Add the intervals of single models, and of false-positive rates.
        most_threats: Keep only so many threats: those that leave the least.
    """
    rows, words, grouping = contenders(ranking, of_models=of_models), ranking.words, ranking.grouping
    figures = _figures(ranking, most_threats)
    columns = {
        heading: [_cell([by_model.get(name) for name in row.members], intervals) for row in rows]
        for heading, by_model in figures.items()
    }
    is_of_groups = bool(grouping) and not of_models
    if not is_of_groups:
        further = median_cost_columns(ranking) | operating_point_columns(ranking, intervals=intervals)
        columns |= {heading: [cells.get(row.name, MISSING) for row in rows] for heading, cells in further.items()}
    elif words.evaded:
        groups = (row.row for row in rows if isinstance(row.row, GroupRow))
        columns["False-positive rate"] = [rate_text(group.false_positive_rate, interval=intervals) for group in groups]
    if len(rows) > 2 and ranking.verdict.established and is_of_groups == bool(grouping):
        columns["Possible ranks"] = [ranks_text(row.row.possible_ranks) for row in rows]
    is_worst_case = all(row.is_worst_case for row in ranking.sections.worst_case)
    return Table(
        f"Clean and worst-case {words.subject}" if is_worst_case else words.both,
        [" / ".join(map(short_key, grouping.keys)) if grouping and is_of_groups else "model", *columns],
        [[row.name, *cells] for row, *cells in zip(rows, *columns.values(), strict=True)],
        _caption(ranking, [each for column in figures.values() for each in column.values()], is_of_groups),
        model_column=0,
    )


def _figures(ranking: StoredRanking, most_threats: int | None) -> dict[str, dict[str, _Figure]]:
    """Return the figures by their heading and their model."""
    sections, models = ranking.sections, ranking.model_by_name
    by_threat: dict[str, dict[str, _Figure]] = {}
    for case in sections.worst_case:
        in_doubt = bool(warning_mark(models[case.model], case.attacks))
        figure = _Figure(case.robust_accuracy, not case.is_worst_case, in_doubt)
        by_threat.setdefault(case.threat, {})[case.model] = figure
    kept = sorted(by_threat, key=lambda threat: min(each.estimate.value for each in by_threat[threat].values()))
    figures = {"Clean": {name: _Figure(model.clean_accuracy) for name, model in models.items()}}
    for threat in filter(kept[:most_threats].__contains__, by_threat):
        proofs = [row for row in sections.proofs if row.threat == threat]
        is_exact = len(proofs) == len(models) and all(row.proved_accuracy == row.unbroken_accuracy for row in proofs)
        figures[threat_heading(ranking, threat) + (", proved" if is_exact else "")] = by_threat[threat]
        if proofs and not is_exact:
            proved = {row.model: _Figure(row.proved_accuracy) for row in proofs}
            figures[f"Proved with {ranking.threat_title(threat)}"] = proved
    for row in sections.union:
        in_doubt = any(column[row.model].in_doubt for column in by_threat.values())
        figures.setdefault(UNION_HEADING, {})[row.model] = _Figure(row.robust_accuracy, not row.is_worst_case, in_doubt)
    return figures


def _cell(members: Sequence[_Figure | None], intervals: bool) -> str:
    figures = [figure for figure in members if figure]
    if len(figures) < len(members):
        return MISSING
    low, high = bounds = mean_ends([figure.estimate.bounds for figure in figures])
    text = percent(bounds, figures[0].estimate.interval if intervals and len(figures) == 1 else None)
    if len(figures) > 1 and low == high:
        text += f" ± {100 * np.std([figure.estimate.value for figure in figures], ddof=1):.1f}"
    mark = f"{WARNING_MARK} " if any(figure.in_doubt for figure in figures) else ""
    return mark + at_most(not any(figure.is_upper_bound for figure in figures)) + text


def _caption(ranking: StoredRanking, figures: Sequence[_Figure], is_of_groups: bool) -> str:
    evidence, words, sections = ranking.evidence, ranking.words, ranking.sections
    spread = ", ± the standard deviation over a group" if is_of_groups else ""
    sentences = [f"{capitalised(words.figure)} in % on the first {evidence.prefix:,} {words.samples}{spread}."]
    if sections.union and ranking.audit and ranking.audit.unknown_threats:
        sentences.append('"These threats" leaves out the unknown ones, which may lower that figure.')
    if any(row.samples < evidence.prefix for row in sections.worst_case):
        sentences.append(
            "Each threat leaves out those that it could not change, and their union those that any could not."
        )
    if any(figure.is_upper_bound for figure in figures):
        sentences.append('A stronger attack may lower a figure that says "at most".')
    if any(figure.in_doubt for figure in figures):
        sentences.append(f"{WARNING_MARK} marks one with a warning.")
    if sections.proofs:
        sentences.append("No attack can go below a proved figure.")
    return " ".join(sentences) + harmless_caption(evidence)


def proof_table(ranking: StoredRanking) -> Table:
    figure = ranking.words.figure
    rows = [
        [
            row.model,
            threat_heading(ranking, row.threat),
            *map(str, (row.proved_safe, row.broken, row.unknown)),
            *map(estimate_text, (row.proved_accuracy, row.unbroken_accuracy)),
        ]
        for row in ranking.sections.proofs
    ]
    header = ["model", "threat", "proved safe", "broken", "open", f"proved {figure}", f"unbroken {figure}"]
    caption = f"In %. On these samples, proved ≤ true {ranking.words.robust} ≤ unbroken. The open ones make the gap."
    return Table("Proofs", header, rows, caption, text_columns=2, model_column=0)


def budget_chart(ranking: StoredRanking) -> Chart:
    """Draw a panel for each threat, with both ends of each model's bracket."""
    rows, words = ranking.sections.accuracy_by_budget, ranking.words
    clean = {model.name: model.clean_accuracy for model in ranking.models}
    panels, curves = [], _curves(rows)
    for by_model in curves:
        lines = [line for name, curve in by_model.items() for line in _lines(name, curve, clean[name])]
        curve = next(iter(by_model.values()))
        chosen = max((row.budget for row in curve[:-1] if row.budget and row.pool in ranking.pools), default=None)
        marked = None if curve[-1].pool in ranking.pools else chosen
        panels.append(Panel(capitalised(curve[-1].pool.title), "budget", lines, marked))
    caption = f"Higher is more robust. A dot counts the {words.samples} that no attack broke up to that budget."
    if not all(row.is_worst_case for row in rows):
        caption += " A stronger attack may lower it."
    if any(isinstance(row.proved_accuracy, Estimate) for row in rows):
        caption += f" The dashed steps are proved, so the true {words.figure} lies between them and the dots."
    if any(curve[0].budget for by_model in curves for curve in by_model.values()):
        caption += f" In a hatched wedge from zero no attack has run, and its top is the clean {words.figure}."
    if any(panel.marked_x for panel in panels):
        caption += " The dotted line is the chosen budget."
    return Chart(f"{capitalised(words.subject)} against the budget", caption, words.subject, panels, height=3.1)


def budget_table(ranking: StoredRanking) -> Table:
    """Tabulate one model's points of `budget_chart`."""
    words, rows = ranking.words, [row for row in ranking.sections.accuracy_by_budget if row.budget]
    has_proofs = any(isinstance(row.proved_accuracy, Estimate) for row in rows)
    cells = [
        [
            capitalised(row.pool.title),
            at_most(row.is_worst_case) + estimate_text(row.robust_accuracy),
            *([estimate_text(row.proved_accuracy)] if has_proofs else []),
        ]
        for row in rows
    ]
    header = ["budget", words.robust, *([f"proved {words.figure}"] if has_proofs else [])]
    return Table("Curves", header, cells, "In %. A sample counts if no attack broke it at that budget or below.")


def _curves(rows: Sequence[BudgetRow]) -> list[Mapping[str, Sequence[BudgetRow]]]:
    """Return each model's rows, for each threat."""
    by_threat: dict[object, dict[str, list[BudgetRow]]] = {}
    for row in rows:
        by_threat.setdefault((row.pool.threat, row.targeted), {}).setdefault(row.model, []).append(row)
    return list(by_threat.values())


def _lines(model: str, curve: Sequence[BudgetRow], clean: Estimate) -> list[RateLine]:
    first = curve[0].robust_accuracy.bounds
    lines = [RateLine(model, [row.budget for row in curve], [row.robust_accuracy.bounds for row in curve])]
    if curve[0].budget:
        # Some changes are free, as a turn's shift is, so a plain line from the clean accuracy would promise too much.
        at_zero = first[0], max(first[1], clean.bounds[1])
        lines.insert(0, RateLine(model, [0, curve[0].budget], [at_zero, first]))
    if proved := {row.budget: row.proved_accuracy.bounds for row in curve if isinstance(row.proved_accuracy, Estimate)}:
        lines.append(RateLine(model, list(proved), list(proved.values()), style="lower bound"))
    return lines
