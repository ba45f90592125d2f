"""The report of a comparison: the answer, the figures that a decision rests on, the ranking, and then the rest."""

from collections.abc import Sequence
from dataclasses import replace

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.sections.changes import first_examples
from harness.core.examples import EXAMPLES_ON_PAGE, Gallery
from harness.core.names import whole_name
from harness.report.blocks import (
    Answer,
    Bars,
    Block,
    Bullets,
    Chart,
    Examples,
    GroupChart,
    Level,
    Notes,
    Paragraph,
    Report,
    Section,
    Table,
    Warnings,
    folded_if_long,
    titled,
)
from harness.report.wording import accuracy, beyond_attacks, under_attack
from harness.report.wording.evasion_costs import evasion_cost_table
from harness.report.wording.figures import counted, heading
from harness.report.wording.groups import effect_list, group_chart, group_table, groups_by_value, line_chart, line_table
from harness.report.wording.kinds import kind_table
from harness.report.wording.labels import label_table
from harness.report.wording.operating_points import recall_chart
from harness.report.wording.ranking import difference_table, heatmap, r_dots, ranking_table, subject, success_bars
from harness.report.wording.ranking_notes import caveats, ranking_notes
from harness.report.wording.rare_classes import rare_class_sentences
from harness.report.wording.verdict import VerdictText, verdict_text
from harness.report.wording.warnings import warning_rows

# More models than this have no colour each, so a file with one figure shows their ranking instead.
MOST_LINES = 8


def comparison_report(ranking: Ranking, *, with_examples: bool = False) -> Report:
    """Put a ranking into blocks. Examples take time to draw, and only a page shows them, so they are optional."""
    stored = ranking if isinstance(ranking, StoredRanking) else None
    verdict = verdict_text(ranking)
    beside_verdict = [*verdict.reservations, *caveats(ranking)]
    notes = [note for note in ranking_notes(ranking) if note not in beside_verdict]
    blocks: list[Block] = [_answer(ranking, verdict, beside_verdict, notes)]
    figure: Bars | Chart | GroupChart | None = None
    by_success: list[Block] = []
    by_r: list[Block] = []
    if ranking.attacks:
        by_success = [Section("How often the attacks succeed", [success_bars(ranking)])]
        figure, shaded = r_dots(ranking), heatmap(ranking)
        by_r = [Section("Ranking", [figure, ranking_table(ranking)]), Section(shaded.table.title, [shaded])]
    more: list[Table | Chart] = [difference_table(ranking)]
    colours = {model.name: [model.name] for model in ranking.models}
    if stored:
        by_budget, recalls = accuracy.budget_chart(stored), recall_chart(stored)
        blocks.append(Section("Minority classes", [Bullets(rare_class_sentences(stored))]))
        blocks.append(Warnings(warning_rows(stored.warnings, stored.evidence)))
        blocks += [titled(by_budget), titled(accuracy.accuracy_table(stored)), titled(recalls)]
        if len(ranking.models) <= MOST_LINES:
            figure = by_budget if by_budget.panels else figure
        figure = recalls if recalls.panels else figure
        if grouping := stored.grouping:
            figure, table = group_chart(stored, grouping), group_table(stored, grouping)
            by_success.append(Section(table.title, [figure, table, titled(effect_list(grouping), folded=True)]))
            of_models = accuracy.accuracy_table(stored, of_models=True)
            more.append(replace(of_models, title=f"{of_models.title}, of each model"))
            colours = {grouping.spoken_names[group.name]: group.members for group in groups_by_value(grouping)}
            if grouping.lines:
                figure = line_chart(stored, grouping.lines)
                blocks.append(titled(figure))
                more.append(line_table(stored, grouping.lines))
        blocks += [*map(folded_if_long, _deciding_tables(stored)), *by_success, *by_r, *map(titled, _charts(stored))]
        blocks.append(Section("Adversarial examples", _examples(stored) if with_examples else []))
        more += _further_results(stored)
    else:
        blocks += [*by_success, *by_r]
    # Summaries come before details.
    more.sort(key=lambda block: Level.DETAIL if isinstance(block, Chart) else block.level)
    blocks.append(Section("More results", [titled(block, folded=True) for block in more]))
    blocks.append(Section("Notes", [Notes(notes)]))
    blocks.append(Section("Method", [Bullets(_method(stored) if stored else [])], level=Level.DETAIL))
    return Report(
        title=f"Which {subject(ranking)} is the most robust?",
        subtitle=subtitle(ranking),
        blocks=blocks,
        terms=Level.DETAIL,
        figure=figure,
        colours=colours,
        footer=f"saved comparison {stored.run_id}" if stored and stored.run_id else "",
    )


def needs_all_tables(ranking: Ranking) -> bool:
    """Whether there is no ranking, or a key was given whose only effect is on a further table."""
    if not isinstance(ranking, StoredRanking):
        return False
    return bool(not ranking.attacks or ranking.query.slices or ranking.query.baseline or ranking.query.rate_limit)


def subtitle(ranking: Ranking, *, with_common: bool = True) -> str:
    """`with_common` adds the number of samples that the verdict tests."""
    models = counted(len(ranking.models), "model")
    if not isinstance(ranking, StoredRanking):
        text = f"{models}, rates from {ranking.dataset}"
        return f"{text}, {ranking.samples} samples" if ranking.samples else text
    text = f"{models} on {whole_name(ranking.dataset)}"
    if with_common and ranking.evidence.evaded:
        return f"{text}, {ranking.evidence.prefix} {ranking.words.samples}"
    return f"{text}, {ranking.samples} samples that all classify correctly" if with_common and ranking.attacks else text


def _answer(ranking: Ranking, verdict: VerdictText, beside_verdict: Sequence[str], notes: Sequence[str]) -> Answer:
    asides = [f"Tested under {'; '.join(map(heading, ranking.attacks))}."] if ranking.attacks else []
    asides += [f"See also {counted(len(notes), 'note')} on the evidence, below."] if notes else []
    steps = [f"{'Then' if index else 'Next'}: {step}" for index, step in enumerate(verdict.next_steps)]
    blocks: list[Block] = [
        Paragraph(" ".join(verdict.sentences)),
        Bullets([*beside_verdict, *steps]),
        Paragraph(" ".join(asides), is_aside=True, level=Level.DETAIL),
    ]
    return Answer(verdict.headline, blocks)


def _deciding_tables(ranking: StoredRanking) -> list[Table]:
    """What is proved, what a defence does and costs, and what an attack costs."""
    return [
        label_table(ranking),
        accuracy.proof_table(ranking),
        evasion_cost_table(ranking),
        kind_table(ranking),
        *under_attack.monitoring_tables(ranking),
        under_attack.cost_table(ranking),
        under_attack.query_table(ranking),
    ]


def _charts(ranking: StoredRanking) -> list[Chart]:
    return [
        under_attack.query_chart(ranking),
        beyond_attacks.certificate_chart(ranking),
    ]


def _further_results(ranking: StoredRanking) -> list[Table | Chart]:
    return [
        under_attack.transfer_table(ranking),
        under_attack.change_size_table(ranking),
        under_attack.feature_table(ranking),
        under_attack.metric_table(ranking),
        under_attack.class_table(ranking),
        *beyond_attacks.corruption_tables(ranking),
        beyond_attacks.paraphrase_table(ranking),
        *beyond_attacks.other_data_tables(ranking),
        beyond_attacks.worst_slice_table(ranking),
        beyond_attacks.certificate_table(ranking),
        beyond_attacks.slice_table(ranking),
        beyond_attacks.calibration_table(ranking),
        beyond_attacks.reliability_chart(ranking),
    ]


def _examples(ranking: StoredRanking) -> list[Examples]:
    """For each attack, the examples of the most robust model that has any."""
    evidence, blocks = ranking.evidence, []
    for attack, column in zip(ranking.attacks, evidence.columns, strict=True):
        if found := first_examples(evidence, column, [model.name for model in ranking.models]):
            name, examples = found
            gallery = Gallery(f"On {name}: {heading(attack)}", examples[:EXAMPLES_ON_PAGE], attack.record.norm)
            blocks.append(Examples(gallery.title, evidence.domain.display.shown(gallery, evidence.class_names)))
    return blocks


def _method(ranking: StoredRanking) -> list[str]:
    evidence = ranking.evidence
    lines = [
        "Where a try failed or outputs were NaN, a figure is known only within bounds: “a to b” in tables, and a "
        "hatched band in plots.",
        f"Test split of {ranking.dataset} (SHA-256 {evidence.first_run.data_hash[:16]}), in the order of protocol seed "
        f"{evidence.seed}. Every success was verified by a fresh forward pass.",
    ]
    for attack in ranking.attacks:
        repeats = "deterministic" if attack.deterministic else counted(attack.repeats, "repeat")
        settings = "".join(f", {key}={value}" for key, value in attack.record.settings.items())
        lines.append(f"{heading(attack)}: {repeats}, with access to {attack.record.access}{settings}.")
    return [
        *lines,
        "Intervals cover the choice of test samples for these trained models. Only a comparison of groups covers "
        "training seeds too.",
    ]
