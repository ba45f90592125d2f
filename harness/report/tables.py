"""The tables of the ranking itself, and the order in which a report shows all tables and charts."""

from collections.abc import Sequence
from itertools import pairwise

from harness.analysis.display import Chart, Placement, Table
from harness.analysis.document import Document, StoredDocument
from harness.analysis.estimates import Interval
from harness.analysis.groups import Grouping, GroupRow
from harness.analysis.ranking import DifferenceRow, Flag, ModelRow
from harness.analysis.sections.worst_case import WorstCaseSection
from harness.analysis.wording import WARNING_MARK, at_most, counted, percent, points, ranks_text, success_text
from harness.core.specs import DEFAULT_ATTACK
from harness.stats.figures import Bounds, bounds_text

MARKS = {Flag.WITHIN_NOISE: "~", Flag.SATURATED: "=", Flag.ATTACK_FAILED: "!", Flag.NOT_IN_R: "(not in R)"}
STANDING_HEADER = ("mean success", "possible ranks")


def r_definition(document: Document) -> str:
    named = "named " if any(Flag.IN_VERDICT in attack.flags for attack in document.attacks) else ""
    return (
        f"R sums the {named}attacks' success rates, each scaled from 0 for the best of these models to 1 for the worst."
    )


def headline(document: Document) -> str:
    models = counted(len(document.models), "model")
    if isinstance(document, StoredDocument):
        text = f"{models} on {document.dataset}"
        return f"{text}, {document.samples} samples that all classify correctly" if document.attacks else text
    text = f"{models}, rates from {document.dataset}"
    return f"{text}, {document.samples} samples" if document.samples else text


def section_tables(document: Document, *placements: Placement) -> list[Table]:
    """Those of the sections that have rows, and one of these placements."""
    if not isinstance(document, StoredDocument):
        return []
    tables = [table for section in document.sections for table in section.tables(document)]
    shown = [table for table in tables if table.rows and table.placement in placements]
    return sorted(shown, key=lambda table: table.placement is Placement.APPENDIX)


def section_charts(document: Document) -> list[Chart]:
    if not isinstance(document, StoredDocument):
        return []
    charts = [section.chart(document) for section in document.sections]
    shown = [chart for chart in charts if chart and chart.panels]
    return sorted(shown, key=lambda chart: chart.placement is Placement.APPENDIX)


def detail_tables(document: Document) -> list[Table]:
    """All that follow the ranking and the groups in a full report."""
    tables = [difference_table(document), *section_tables(document, *Placement)]
    return [table for table in tables if table.rows]


def ranking_table(document: Document) -> Table:
    attacks = document.attacks
    raised = {flag for attack in attacks for flag in attack.flags}
    flags_of_r = [flag for flag in Flag if flag in raised - {Flag.NOT_IN_R, Flag.IN_VERDICT}]
    header = ["rank by R", "model", _marked("R", flags_of_r), *STANDING_HEADER]
    header += [_marked(attack.heading, attack.flags) for attack in attacks]
    rows = []
    if attacks:
        for model in document.models:
            # Failed tries leave R open.
            low, high = sorted((model.R, model.R_if_failures_succeed or 0))
            indicator = bounds_text(low, high, ".2f")
            if model.R_interval:
                indicator += f" {_interval_of_r(model.R_interval)}"
            rates = [success_text(model, attack.label) for attack in attacks]
            rows.append([str(model.rank), model.name, indicator, *_standing(model), *rates])
    mean = "Mean success, which pools each threat's tries," if isinstance(document, StoredDocument) else "Mean success"
    caption = f"Lower is more robust. {mean} decides the possible ranks. Success rates are in %"
    caption += ", with 95% intervals in brackets." if document.models[0].R_interval else "."
    caption += "".join(f"  {MARKS[flag]} {flag}" for flag in flags_of_r)
    if any(model.has_warnings for model in document.models):
        caption += f"  {WARNING_MARK} in doubt: see the warnings"
    return Table("Ranking", header, rows, caption, text_columns=2)


def group_table(document: StoredDocument, grouping: Grouping) -> Table:
    # One attack can be in the comparison at several budgets, with the same distances.
    minimising = {
        attack.record.full_label: attack.label
        for attack in document.attacks
        if all(attack.label in group.median_perturbation for group in grouping.groups)
    }
    attacks = [attack for attack in document.attacks if Flag.IN_VERDICT not in attack.flags]
    cases = document.section(WorstCaseSection).worst_case
    # The default attack is shown by the accuracy that it leaves.
    defaults = {attack.threat_name: attack for attack in document.attacks if attack.record.kind == DEFAULT_ATTACK}
    threats = [threat for threat in grouping.groups[0].robust_accuracy if threat in defaults]
    rows = []
    for group in grouping.groups:
        cells = [group.name, str(len(group.members)), _with_spread(group.R, group.R_std, ".2f")]
        cells += [_interval_of_r(group.R_interval), *_standing(group, "%")]
        for threat in threats:
            is_worst_case = all(
                row.is_worst_case for row in cases if row.threat == threat and row.model in group.members
            )
            accuracy = _group_figure(group.robust_accuracy_bounds[threat], group.robust_accuracy_std[threat])
            cells.append(at_most(is_worst_case) + accuracy)
        cells += [_group_figure(group.success_rate_bounds[a.label], group.success_rate_std[a.label]) for a in attacks]
        for label in minimising.values():
            cells.append(_with_spread(group.median_perturbation[label], group.median_perturbation_std[label], ".3g"))
        rows.append(cells)
    header = [grouping.key, "models", "R", "interval of R", *STANDING_HEADER]
    header += [f"robust accuracy {defaults[threat].heading}" for threat in threats]
    header += [attack.heading for attack in attacks]
    header += [f"{title}, median distance" for title in minimising]
    caption = "Lower is more robust. The attacks' success rates and R are the mean ± standard deviation over a group."
    if threats:
        caption = "Higher accuracy is more robust, and so are a lower R and success rate. ± is the standard deviation."
    return Table(f"By {grouping.key}", header, rows, caption)


def group_sentences(grouping: Grouping) -> list[str]:
    """On each attack and pair. Those beyond noise come first, so that a shortened list keeps them."""
    effects = sorted(grouping.effects, key=lambda effect: not effect.differs)
    return [effect.sentence for effect in effects]


def difference_table(document: Document) -> Table:
    """Neighbours in the ranking. The JSON holds every pair."""
    by_pair = {(row.attack, row.first, row.second): row for row in document.differences}
    rows = []
    if by_pair:
        for better, worse in pairwise(document.models):
            cells = [_difference_text(by_pair, attack.label, worse, better) for attack in document.attacks]
            rows.append([worse.name, better.name, *cells])
    header = ["model", "minus", *(attack.heading for attack in document.attacks)]
    caption = "Success rate in points, with paired 95% intervals. * holds with all pairs and attacks allowed for."
    return Table("Differences between neighbours", header, rows, caption, text_columns=2)


def _difference_text(
    by_pair: dict[tuple[str, str, str], DifferenceRow], label: str, first: ModelRow, second: ModelRow
) -> str:
    # Each pair is stored in one order only.
    if (label, first.name, second.name) in by_pair:
        row = by_pair[label, first.name, second.name]
        sign = 1
    else:
        row = by_pair[label, second.name, first.name]
        sign = -1
    difference = sign * row.difference
    bounds = (difference - second.attack_failed_rate[label], difference + first.attack_failed_rate[label])
    low, high = sorted(100 * sign * end for end in row.interval)
    text = f"{points(bounds)} [{low:+.1f}, {high:+.1f}]"
    return f"{text} *" if row.separated else text


def _standing(row: ModelRow | GroupRow, unit: str = "") -> list[str]:
    assert row.mean_success_rate is not None
    return [percent(row.mean_success_rate.bounds) + unit, ranks_text(row.possible_ranks)]


def _interval_of_r(interval: Interval) -> str:
    return f"[{interval[0]:.2f}, {interval[1]:.2f}]"


def _group_figure(bounds: Bounds, spread: float | None) -> str:
    low, high = bounds
    return bounds_text(low, high) if low < high else _with_spread(low, spread, ".1%")


def _with_spread(mean: float, spread: float | None, style: str) -> str:
    return f"{mean:{style}}" if spread is None else f"{mean:{style}} ± {spread:{style}}"


def _marked(heading: str, flags: Sequence[Flag]) -> str:
    marks = "".join(MARKS.get(flag, "") for flag in flags)
    return f"{heading} {marks}".strip()
