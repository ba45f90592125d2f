"""What a full report opens with, and the order of its tables. The page and the Markdown share it."""

from dataclasses import dataclass

from harness.analysis.display import Placement, Table
from harness.analysis.document import Document, StoredDocument
from harness.analysis.group_keys import short_key, spoken_name
from harness.analysis.sections.costs import CostSection
from harness.analysis.sections.queries import QuerySection
from harness.analysis.sections.worst_case import WorstCaseSection
from harness.analysis.wording import WARNING_MARK, percent, ranks_text
from harness.report.tables import detail_tables
from harness.stats.figures import Bounds

# What a decision rests on: the accuracy that is left, the price of a defence, and the price of an attack.
LEADING_SECTIONS = (WorstCaseSection, CostSection, QuerySection)


@dataclass(frozen=True)
class Contender:
    """One of the models or groups that the verdict is about."""

    name: str
    mean_success_rate: Bounds
    possible_ranks: tuple[int, int] | None
    in_doubt: bool
    is_leader: bool

    @property
    def rate_text(self) -> str:
        text = f"{percent(self.mean_success_rate)}%"
        return f"{WARNING_MARK} {text}" if self.in_doubt else text


def question(document: Document) -> str:
    return f"Which {_subject(document)} is the most robust?"


def short_answer(document: Document) -> str:
    """The verdict in a few words, and no bolder than it."""
    compared = contenders(document)
    leaders = [contender for contender in compared if contender.is_leader]
    if not leaders:
        return "This cannot be told yet"
    if len(leaders) > 1:
        return "No clear winner"
    answer = leaders[0].name
    grouping = document.grouping
    if grouping and grouping.standings and len(grouping.standings.names) < len(grouping.groups):
        answer += ", among the groups with several seeds"
    if any(contender.in_doubt for contender in compared):
        answer += ", but some figures are in doubt"
    elif document.finding.costs_accuracy:
        answer += ", but it is less accurate"
    return answer


def contenders(document: Document) -> list[Contender]:
    """From the most robust by the mean success rate, with failed tries as successes."""
    leaders = document.finding.leaders
    warned = {model.name for model in document.models if model.in_doubt}
    if document.grouping:
        rows = [
            Contender(
                name=spoken_name(group.settings),
                mean_success_rate=group.mean_success_rate.bounds,
                possible_ranks=group.possible_ranks,
                in_doubt=not warned.isdisjoint(group.members),
                is_leader=group.name in leaders,
            )
            for group in document.grouping.groups
        ]
    else:
        rows = [
            Contender(model.name, rate.bounds, model.possible_ranks, model.name in warned, model.name in leaders)
            for model in document.models
            if (rate := model.mean_success_rate)
        ]
    return sorted(rows, key=lambda row: row.mean_success_rate[1])


def glance_table(document: Document) -> Table:
    """The figures that the verdict tests."""
    compared = contenders(document)
    rows = [[row.name, row.rate_text, ranks_text(row.possible_ranks)] for row in compared]
    caption = "The success rate, as a mean over the attacks."
    if isinstance(document, StoredDocument):
        seeds = " and each group's seeds" if document.grouping else ""
        caption = f"The share of samples that any attack within a budget broke, as a mean over the budgets{seeds}."
    caption += " Lower is more robust."
    if any(row.possible_ranks for row in compared):
        caption += " The possible ranks are those that the evidence leaves open."
    if any(row.mean_success_rate[0] < row.mean_success_rate[1] for row in compared):
        caption += " A rate is a range where an attack could not run on some samples."
    if any(row.in_doubt for row in compared):
        caption += f" {WARNING_MARK} marks a rate that may be too low, because of a warning."
    return Table("How often the attacks succeed", [_subject(document), "mean success", "possible ranks"], rows, caption)


def caveats(document: Document) -> list[str]:
    """The notes that change what the verdict means, and so stand beside it."""
    return document.grouping.notes if document.grouping else []


def closing_notes(document: Document) -> list[str]:
    beside_verdict = caveats(document)
    return [note.text for note in document.notes if note.text not in beside_verdict]


def leading_tables(document: Document) -> list[Table]:
    """Those that come before the ranking by R."""
    if not isinstance(document, StoredDocument):
        return []
    return [table for kind in LEADING_SECTIONS for table in document.section(kind).tables(document) if table.rows]


def later_tables(document: Document) -> list[Table]:
    """All the others, the summaries before the details."""
    leading = leading_tables(document)
    tables = [table for table in detail_tables(document) if table not in leading]
    return sorted(tables, key=lambda table: table.placement is not Placement.EVERYWHERE)


def _subject(document: Document) -> str:
    if document.grouping is None:
        return "model"
    keys = document.grouping.keys
    return f"choice of {' and '.join(map(short_key, keys))}"
