"""The report of a card: how robust one model is, what to do about it, and every figure behind that."""

from collections.abc import Sequence
from dataclasses import replace

from harness.analysis.card import CardResult
from harness.analysis.comparison import StoredRanking
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gaps import filling_commands
from harness.core.budgets import frozen_text
from harness.core.commands import card_command, commands_for
from harness.core.fields import flatten
from harness.core.source import MEMORY
from harness.core.words import capitalised
from harness.report.blocks import (
    Answer,
    Block,
    Bullets,
    Commands,
    Level,
    Notes,
    Paragraph,
    Report,
    Section,
    Table,
    Warnings,
    folded_if_long,
)
from harness.report.wording import accuracy, beyond_attacks, card_results, under_attack
from harness.report.wording.card_advice import not_tested, safeguards
from harness.report.wording.card_answer import card_sentences, other_figures
from harness.report.wording.card_headline import card_headline
from harness.report.wording.card_results import chart_by_samples, tables_by_samples
from harness.report.wording.evasion_costs import evasion_cost_table
from harness.report.wording.figures import threat_text
from harness.report.wording.kinds import kind_table
from harness.report.wording.labels import label_table
from harness.report.wording.notes import (
    notes_on_attacks,
    notes_on_bounds,
    notes_on_sources,
    notes_on_unused,
)
from harness.report.wording.operating_points import decision_sentence, recall_chart
from harness.report.wording.ranking_notes import notes_on_sections
from harness.report.wording.warnings import warning_row, warning_rows


def card_report(card: CardResult) -> Report:
    ranking, evidence, request = card.ranking, card.ranking.evidence, card.request
    whole = card_results.of_all_attacks(card)
    warnings = warning_rows(whole.warnings, whole.evidence)
    all_clear = "No masking check fired on the stored attacks. That is no proof of robustness."
    alarms, false_alarms = zip(*map(under_attack.monitoring_tables, card.findings.rankings), strict=True)
    results = [
        card_results.attack_table(card),
        *tables_by_samples(card, label_table),
        accuracy.proof_table(whole),
        evasion_cost_table(whole),
        *tables_by_samples(card, kind_table),
        *alarms,
        *false_alarms,
        under_attack.query_table(whole),
    ]
    by_budget, recalls = (chart_by_samples(card, chart) for chart in (accuracy.budget_chart, recall_chart))
    commands = [
        *commands_for([card.training] if card.training else []),
        # They name no store, since readers have their own.
        *filling_commands(card.evaluations, None),
        card_command(card.model.name, request.dataset, request.baseline, evidence.data.source.evade),
    ]
    blocks: list[Block] = [
        Answer(card_headline(card), [Bullets(card_sentences(card))]),
        Paragraph("Every figure comes from stored runs; brackets are 95% intervals.", is_aside=True),
        _section(by_budget.title, [by_budget, _folded("The figures", tables_by_samples(card, accuracy.budget_table))]),
        Section("Other figures", [Bullets(other_figures(card), "Other figures")]),
        Section(
            "Masking warnings",
            [Warnings(warnings), Bullets([all_clear] if whole.attacks and not warnings else [], level=Level.DETAIL)],
        ),
        _section("Recommended safeguards", [Bullets(safeguards(card))]),
        _section("What was not tested", [Bullets(not_tested(card))]),
        _section("Results under attack", [], results),
        _section(recalls.title, [recalls]),
        _section("Examples", card_results.examples(card)),
        _section(
            "What the attacks changed", [], [under_attack.change_size_table(whole), under_attack.feature_table(whole)]
        ),
        _section("Corruptions", [], beyond_attacks.corruption_tables(ranking)),
        _section("Paraphrases", [], [beyond_attacks.paraphrase_table(ranking)]),
        _section("Other data", [], beyond_attacks.other_data_tables(ranking)),
        _section("Worst slices", card_results.worst_slices(card)),
        _section("Calibration", [beyond_attacks.reliability_chart(whole)], [beyond_attacks.calibration_table(whole)]),
        _section(
            "Certificate", [beyond_attacks.certificate_chart(ranking)], [beyond_attacks.certificate_table(ranking)]
        ),
        _section("Notes", [Notes(_notes(card, whole))]),
        _section("Threat models", [Bullets(evidence.sample_table.get("rules", ()))], [_threat_table(whole)]),
        _section("Model and data", [], [_identity_table(card)]),
        _section("Reproduce", [Bullets(_notes_on_reproducing(card)), Commands(commands)]),
    ]
    name = card.model.name
    return Report(f"Robustness card: {name}", "", blocks, terms=Level.SUMMARY, colours={name: [name]})


def card_overview(card: CardResult) -> list[str]:
    """The lines that the store shows of a card. Its figures would mislead without the warnings on them."""
    warnings = [f"Warning: {warning_row(warning).message}" for warning in card.findings.shared.warnings]
    return [card_headline(card), *card_sentences(card), *other_figures(card), *warnings]


def _section(title: str, blocks: Sequence[Block], tables: Sequence[Table] = ()) -> Section:
    """Several tables each get their own heading, unless that is the section's."""
    filled = [table.without_model() for table in tables if table.rows]
    headed = [folded_if_long(table) if len(filled) > 1 and table.title != title else table for table in filled]
    return Section(title, [*blocks, *headed], level=Level.DETAIL)


def _folded(title: str, tables: Sequence[Table]) -> Section:
    return replace(_section(title, [], tables), folded=True)


def _notes(card: CardResult, whole: StoredRanking) -> list[str]:
    """Leave out what the opening has said: the threshold, and the features that cannot move."""
    evidence, behaviour = card.evidence, card.model.behaviour
    parts = [ranking.evidence for ranking in card.findings.rankings]
    notes = [*(note for part in parts for note in notes_on_bounds(part)), *_on_few_samples(evidence)]
    frozen = tuple(frozen_text(pool.frozen_features) for pool in whole.pools)
    notes += [note for note in notes_on_attacks(parts) if not note.endswith(frozen)]
    decision = decision_sentence(card.model, evidence)
    notes += [f"{capitalised(note)}." for note in behaviour.notes if note.lower() not in decision.lower()]
    if evidence.data.source.corruption and not evidence.data.source.published:
        notes.append(evidence.domain.corruptions.generated_note)
    notes += [*notes_on_sources(evidence), *notes_on_unused(evidence)]
    return list(dict.fromkeys(notes + notes_on_sections(replace(whole, corruptions=card.ranking.corruptions))))


def _on_few_samples(evidence: Evidence) -> list[str]:
    short = [column for column in evidence.columns if evidence.samples_of(column) < evidence.samples_wanted]
    counts = ", ".join(f"{column.choice.selector} on {evidence.samples_of(column):,}" for column in short)
    fix = "" if any(column.choice.attack.from_python for column in short) else " fill=true attacks the rest."
    return [f"Not every attack ran on all {evidence.samples_wanted:,} samples: {counts}.{fix}"] if short else []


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


def _identity_table(card: CardResult) -> Table:
    model, evidence = card.model, card.ranking.evidence
    samples = f"{evidence.first_run.test_size:,} test {evidence.words.samples}"
    place = "over the network" if model.spec.served else f"on {model.params['device']}"
    rows = [
        ["model", " ".join(f"{key}={value}" for key, value in model.spec.flat().items())],
        ["model SHA-256", model.hash],
        ["model run", model.run_id],
        ["latency", f"{model.facts['latency_ms']:.3g} ms per {evidence.domain.sample_name} in a batch, {place}"],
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
