"""The table of a multi-label model's figures for each label."""

from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.labels import LabelRow
from harness.report.blocks import Table
from harness.report.wording.figures import at_most, estimate_text, rate_text
from harness.stats.estimates import Estimate

NOT_TESTED = "not tested"


def label_table(ranking: StoredRanking) -> Table:
    by_label: dict[tuple[str, str], list[LabelRow]] = {}
    for row in ranking.sections.labels:
        by_label.setdefault((row.label, row.model), []).append(row)
    header = ["label", "model", "samples", "recall", "false-positive rate"]
    for row in next(iter(by_label.values()), []):
        header += [f"{heading}, {ranking.threat_title(row.threat or '')}" for heading in _under_attack(row)]
    rows = []
    for (label, model), (first, *others) in by_label.items():
        cells = [cell for row in (first, *others) for cell in _under_attack(row).values()]
        clean = [f"{first.samples:,}", estimate_text(first.recall), rate_text(first.false_positive_rate)]
        rows.append([label, model, *clean, *cells])
    order = ranking.evidence.sample_table.get("labels", [])
    rows.sort(key=lambda cells: order.index(cells[0]))
    caption = "In %. Only a run with evade=LABEL measures a label's recall under attack."
    if not ranking.evidence.evaded and ranking.attacks:
        caption += (
            " Hidden and added count the samples on which an attack happened to flip the label. It stops at the first "
            "flip, so a low count does not show that a label is safe."
        )
    return Table("Per label", header, rows, caption, text_columns=2, model_column=1)


def untested_labels(ranking: StoredRanking) -> list[str]:
    """Return the labels that have not been evaded under every threat."""
    rows = ranking.sections.labels
    return list(dict.fromkeys(row.label for row in rows if not isinstance(row.robust_recall, Estimate)))


def _under_attack(row: LabelRow) -> dict[str, str]:
    if row.threat is None:
        return {}
    is_tested = isinstance(row.robust_recall, Estimate)
    cells = {"recall under attack": at_most(False) + estimate_text(row.robust_recall) if is_tested else NOT_TESTED}
    if row.hidden is None:
        return cells
    return cells | {"hidden / added": f"{row.hidden} / {row.added}"}
