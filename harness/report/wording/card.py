"""The report of a card: how robust one model is, what to do about it, and every figure behind that."""

from collections.abc import Sequence

from harness.analysis.card import CardResult
from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.changes import successes
from harness.analysis.select.gaps import filling_commands
from harness.core.commands import card_command, commands_for
from harness.core.examples import Gallery
from harness.core.fields import flatten
from harness.core.names import whole_name
from harness.core.source import MEMORY
from harness.report.blocks import (
    Answer,
    Block,
    Bullets,
    Commands,
    Examples,
    Level,
    Notes,
    Paragraph,
    Report,
    Section,
    Table,
    Warnings,
    titled,
)
from harness.report.wording import beyond_attacks, under_attack
from harness.report.wording.card_advice import not_tested, safeguards
from harness.report.wording.card_answer import card_headline, card_sentences, card_summary
from harness.report.wording.evasion_costs import evasion_cost_table
from harness.report.wording.figures import heading, over_repeats, success_text, threat_text
from harness.report.wording.kinds import kind_table
from harness.report.wording.labels import label_table
from harness.report.wording.operating_points import recall_chart
from harness.report.wording.ranking_notes import card_notes
from harness.report.wording.warnings import warning_row, warning_rows

EXAMPLES_ON_CARD = 3


def card_report(card: CardResult) -> Report:
    ranking, evidence, request = card.ranking, card.ranking.evidence, card.request
    warnings = warning_rows(ranking.warnings, evidence)
    all_clear = "No masking check fired on the stored attacks. That is no proof of robustness."
    results = [
        _result_table(ranking),
        *([under_attack.worst_case_table(ranking)] if ranking.attacks else []),
        label_table(ranking),
        under_attack.proof_table(ranking),
        evasion_cost_table(ranking),
        kind_table(ranking),
        *under_attack.monitoring_tables(ranking),
        under_attack.query_table(ranking),
    ]
    changes = [under_attack.change_size_table, under_attack.feature_table]
    recalls = recall_chart(ranking)
    commands = [
        *commands_for([card.training] if card.training else []),
        # They name no store, since readers have their own.
        *filling_commands(card.evaluations, None),
        card_command(card.model.name, request.dataset, request.baseline, evidence.data.source.evade),
    ]
    blocks: list[Block] = [
        Answer(card_headline(card), [Bullets(card_sentences(card))]),
        Paragraph(
            f"On {whole_name(ranking.dataset)}. Every figure comes from stored runs; brackets are 95% intervals.",
            is_aside=True,
        ),
        Section("Summary", [Bullets(card_summary(card), "Summary")]),
        Section(
            "Masking warnings",
            [Warnings(warnings), Bullets([all_clear] if ranking.attacks and not warnings else [], level=Level.DETAIL)],
        ),
        _section("Recommended safeguards", [Bullets(safeguards(card))]),
        _section("What was not tested", [Bullets(not_tested(card))]),
        _section("Threat models", [Bullets(evidence.sample_table.get("rules", ()))], [_threat_table(ranking)]),
        _section("Results under attack", [], results),
        _section(recalls.title, [recalls]),
        _section("Robustness curves", [under_attack.curve_chart(ranking)], [under_attack.curve_table(ranking)]),
        _section("What the attacks changed", [], [table(ranking) for table in changes]),
        _section("Examples", _examples(ranking)),
        _section("Corruptions", [], beyond_attacks.corruption_tables(ranking)),
        _section("Paraphrases", [], [beyond_attacks.paraphrase_table(ranking)]),
        _section("Other data", [], beyond_attacks.other_data_tables(ranking)),
        _section("Worst slices", [], [beyond_attacks.worst_slice_table(ranking)]),
        _section(
            "Calibration", [beyond_attacks.reliability_chart(ranking)], [beyond_attacks.calibration_table(ranking)]
        ),
        _section(
            "Certificate", [beyond_attacks.certificate_chart(ranking)], [beyond_attacks.certificate_table(ranking)]
        ),
        _section("Notes", [Notes(card_notes(ranking))]),
        _section("Model and data", [], [_identity_table(card)]),
        _section("Reproduce", [Bullets(_notes_on_reproducing(card)), Commands(commands)]),
    ]
    name = card.model.name
    return Report(f"Robustness card: {name}", "", blocks, terms=Level.SUMMARY, colours={name: [name]})


def card_overview(card: CardResult) -> list[str]:
    """The lines that the store shows of a card. The summary's figures would mislead without the warnings on them."""
    warnings = [f"Warning: {warning_row(warning).message}" for warning in card.ranking.warnings]
    return [card_headline(card), *card_sentences(card), *card_summary(card), *warnings]


def _section(title: str, blocks: Sequence[Block], tables: Sequence[Table] = ()) -> Section:
    """Several tables each get their own heading, unless that is the section's."""
    filled = [table.without_model() for table in tables if table.rows]
    headed = [titled(table) if len(filled) > 1 and table.title != title else table for table in filled]
    return Section(title, [*blocks, *headed], level=Level.DETAIL)


def _threat_table(ranking: StoredRanking) -> Table:
    rows = []
    for attack in ranking.attacks:
        record = attack.record
        threat = f"{threat_text(attack)}, targeted" if record.targeted else threat_text(attack)
        settings = " ".join(f"{key}={value}" for key, value in flatten(record.settings).items())
        repeats = "deterministic" if attack.deterministic else str(attack.repeats)
        rows.append([record.label, threat, record.access, settings, record.version, repeats])
    header = ["attack", "budget", "sees", "settings", "version", "repeats"]
    domain = ranking.evidence.domain
    units = dict.fromkeys(domain.threat(attack.record.norm).units or domain.display.units for attack in ranking.attacks)
    caption = f"Budgets are for {', or '.join(units)}. Every success was verified by a fresh forward pass."
    return Table("Threat models", header, rows, caption, text_columns=5)


def _result_table(ranking: StoredRanking) -> Table:
    rows = [
        [row.attack, success_text(ranking.models[0], row.attack), under_attack.robust_accuracy_text(row)]
        for row in under_attack.at_chosen_budgets(ranking)
    ]
    words = ranking.words
    samples = f"{ranking.samples} correctly classified {words.samples}"
    caption = f"In %. The success rate is over {samples}. {over_repeats(words)}"
    return Table("Each attack alone", ["attack", "success rate", words.robust], rows, caption)


def _examples(ranking: StoredRanking) -> list[Examples]:
    evidence, blocks = ranking.evidence, []
    for attack, column in zip(ranking.attacks, evidence.columns, strict=True):
        gallery = Gallery(heading(attack), successes(evidence, column, 0)[:EXAMPLES_ON_CARD], attack.record.norm)
        blocks.append(Examples(gallery.title, evidence.domain.display.shown(gallery, evidence.class_names)))
    return blocks


def _identity_table(card: CardResult) -> Table:
    model, evidence = card.model, card.ranking.evidence
    samples = f"{evidence.first_run.test_size:,} test {evidence.words.samples}"
    rows = [
        ["model", " ".join(f"{key}={value}" for key, value in model.spec.flat().items())],
        ["model SHA-256", model.hash],
        ["model run", model.run_id],
        ["data", f"{evidence.data.name}, {samples}, protocol seed {evidence.seed}"],
        ["data SHA-256", evidence.first_run.data_hash],
        ["versions", ", ".join(card.versions)],
    ]
    return Table("Model and data", ["", ""], rows, text_columns=2)


def _notes_on_reproducing(card: CardResult) -> list[str]:
    spec = card.model.spec
    if card.training:
        note = "In an empty store these commands train the model again. On other hardware its weights will differ."
    elif (spec.origin and spec.origin.format == "memory") or card.model.data.name == MEMORY:
        note = "The model was evaluated from memory, so harness.evaluate must be called again with these settings."
    elif spec.served:
        note = f"These commands ask {spec.served.url}, and stop if other weights answer there."
    else:
        note = "These commands use the store's copy of the model. Add force=true to compute everything again."
    objects = ", ".join(card.python_attacks)
    return [note, f"These attacks were Python objects, so no command runs them: {objects}."] if objects else [note]
