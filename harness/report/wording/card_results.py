"""The charts, tables and examples of a card, each on the samples that its attacks ran on."""

from collections.abc import Callable
from dataclasses import replace

from harness.analysis.card import CardResult
from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.changes import successes
from harness.analysis.sections.slices import FEWEST_SAMPLES, Basis, SliceRow
from harness.core.examples import EXAMPLES_ON_PAGE, Gallery
from harness.core.words import capitalised
from harness.report.blocks import Block, Chart, Examples, Paragraph, Table
from harness.report.wording import under_attack
from harness.report.wording.card_answer import samples_text
from harness.report.wording.figures import estimate_text, heading, over_repeats, success_text
from harness.stats.estimates import Estimate


def of_all_attacks(card: CardResult) -> StoredRanking:
    """Return a ranking with every row of the card, for the tables whose captions name no number of samples."""
    calibration = [
        replace(row, condition=row.condition + _on_samples(card, ranking)) if row.under_attack else row
        for ranking in card.findings.rankings
        for row in ranking.sections.calibration
    ]
    return replace(card.findings.shared, sections=replace(card.sections, calibration=calibration))


def tables_by_samples(card: CardResult, table_of: Callable[[StoredRanking], Table]) -> list[Table]:
    tables = ((table_of(ranking), _on_samples(card, ranking)) for ranking in card.findings.rankings)
    return [replace(table, title=table.title + suffix) for table, suffix in tables]


def chart_by_samples(card: CardResult, chart_of: Callable[[StoredRanking], Chart]) -> Chart:
    charts = list(map(chart_of, card.findings.rankings))
    panels = [
        replace(panel, title=panel.title + _on_samples(card, ranking))
        for ranking, chart in zip(card.findings.rankings, charts, strict=True)
        for panel in chart.panels
    ]
    sentences = dict.fromkeys(each for chart in charts for each in chart.caption.removesuffix(".").split(". "))
    return replace(charts[0], panels=panels, caption=f"{'. '.join(sentences)}.")


def _on_samples(card: CardResult, ranking: StoredRanking) -> str:
    return f", on {samples_text(card, ranking.evidence.prefix)}" if len(card.findings.rankings) > 1 else ""


def attack_table(card: CardResult) -> Table:
    rows = [
        [
            heading(ranking.attack_by_label[row.attack]),
            f"{ranking.evidence.prefix:,}",
            f"{success_text(ranking.models[0], row.attack)} of {_tried(ranking, row.attack):,}",
            under_attack.robust_accuracy_text(row),
        ]
        for ranking in card.findings.rankings
        for row in under_attack.at_chosen_budgets(ranking)
    ]
    words = card.ranking.words
    caption = (
        f"In %. {capitalised(words.robust)} is on the first samples, {words.clean_errors} included. A success rate is "
        f"on others, without those. In a comparison it is on those that all its models {words.get_right}. "
        f"{over_repeats(words)}"
    )
    return Table("Each attack alone", ["attack", "samples", "success rate", words.robust], rows, caption)


def _tried(ranking: StoredRanking, label: str) -> int:
    return next(len(tested) for column, tested in ranking.evidence.tested.items() if column.choice.label == label)


def examples(card: CardResult) -> list[Examples]:
    blocks = []
    for ranking in card.findings.rankings:
        evidence = ranking.evidence
        for attack, column in zip(ranking.attacks, evidence.columns, strict=True):
            gallery = Gallery(heading(attack), successes(evidence, column, 0)[:EXAMPLES_ON_PAGE], attack.record.norm)
            blocks.append(Examples(gallery.title, evidence.domain.display.shown(gallery, evidence.class_names)))
    return blocks


def worst_slices(card: CardResult) -> list[Block]:
    """List each figure's worst slice and all that trail beyond noise, and only count the slices that are too small."""
    wholes = [row for row in card.ranking.sections.slices if row.basis is Basis.WHOLE_SLICE]
    of_one_attack = tuple(f", {attack.label}" for attack in card.findings.shared.attacks)
    rows = []
    for ranking in card.findings.rankings:
        by_figure: dict[str, list[SliceRow]] = {}
        for row in ranking.sections.slices:
            if row.worst and row.metric != "ECE" and not row.metric.endswith(of_one_attack):
                by_figure.setdefault(row.title, []).append(row)
        for title, slices in by_figure.items():
            for row in [row for row in slices if row.beyond_noise] or [max(slices, key=_badness)]:
                name = f"{row.column}: {row.slice}{' *' if row.beyond_noise else ''}"
                rows.append([capitalised(title), name, f"{row.samples:,}", estimate_text(row.value)])
    caption = "In %. Some slice is always last; * marks one that is worse than the rest beyond noise."
    blocks: list[Block] = [Table("Worst slices", ["figure", "slice", "samples", "value"], rows, caption, 2)]
    if small := sum(row.too_small for row in wholes):
        count = f"{'All' if small == len(wholes) else f'{small:,} of the'} {len(wholes):,} slices"
        blocks.append(Paragraph(f"{count} have fewer than {FEWEST_SAMPLES} samples, which is too few to judge."))
    return blocks


def _badness(row: SliceRow) -> float:
    """A corruption's figure is an error, and the others are accuracies."""
    assert isinstance(row.value, Estimate)
    return row.value.value if row.metric.startswith("corruption") else -row.value.value
