"""From evidence, or from a table of rates, to a document."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from harness.analysis.accuracy import Accuracy
from harness.analysis.corruptions import CorruptionEvidence
from harness.analysis.devices import notes_on_devices
from harness.analysis.document import (
    AttackRow,
    Document,
    Note,
    ProtocolRow,
    StoredAttackRow,
    StoredDocument,
    StoredModelRow,
)
from harness.analysis.estimates import mean_estimate
from harness.analysis.evidence import Column, Evidence
from harness.analysis.groups import group_models
from harness.analysis.notes import evidence_notes, flag_notes, notes_on_bounds, warning_rows
from harness.analysis.pool_advice import notes_on_gradients
from harness.analysis.profiles import model_profiles
from harness.analysis.ranking import Rates, differences, in_rank_order, ranked_models
from harness.analysis.rates.table import TypedRates
from harness.analysis.sections.base import SectionInputs
from harness.analysis.sections.curves import CurveSection
from harness.analysis.sections.lines import LineSection
from harness.analysis.sections.registry import SECTIONS
from harness.analysis.settling import looks_notes
from harness.analysis.standings import Standings, model_standings
from harness.analysis.threats import Threats, threats_of
from harness.analysis.verdict import Finding, Supply, group_verdict, model_verdict
from harness.attacks.domain import Domain
from harness.attacks.follow_ups import Purpose
from harness.core.errors import HarnessError
from harness.core.outcomes import Status
from harness.stats.intervals import Scores
from harness.stats.looks import ONE_LOOK, Looks

if TYPE_CHECKING:
    from harness.analysis.query import Query


def compare_typed(table: TypedRates, samples: int | None) -> Document:
    """Rank a table of rates. With `samples`, the number that they are out of, it gets intervals."""
    rates = table.for_ranking(samples)
    standings = model_standings(table.models, rates)
    models = ranked_models(table.models, rates, standings.order if standings else None)
    return Document(
        dataset=table.source,
        samples=samples,
        finding=model_verdict(models, standings, Supply(samples) if samples else None, {}),
        notes=[*map(Note, table.notes), *flag_notes(rates)],
        attacks=[AttackRow(label=attack.label, flags=attack.flags) for attack in rates],
        models=in_rank_order(models),
        differences=differences(table.models, rates),
    )


def compare_evidence(evidence: Evidence, query: "Query", by: Sequence[str], looks: Looks = ONE_LOOK) -> StoredDocument:
    """Rank stored models, and compute every section. `by` are the full keys of the settings that group them."""
    _require_common_samples(evidence)
    rates = [_success_rates(evidence, column) for column in evidence.columns]
    threats = threats_of(evidence)
    standings = model_standings(evidence.names, rates, looks, threats)
    supply = Supply(len(evidence.common), evidence.common_available)
    accuracy = Accuracy(evidence)
    models = _model_rows(evidence, rates, threats, accuracy, standings)
    profiles = model_profiles(evidence, accuracy)
    finding = model_verdict(models, standings, supply, profiles) if rates else _verdict_without_attacks(evidence.domain)
    corruptions = CorruptionEvidence(evidence, query.baseline)
    inputs = SectionInputs(evidence, query, in_rank_order(models), accuracy, corruptions)
    sections = [section.compute(inputs) for section in SECTIONS]

    notes = [Note(text) for text in (*notes_on_bounds(evidence), *evidence_notes(evidence), *looks_notes(looks))]
    notes += [Note(text, on_card=False) for text in evidence.damage_notes]
    notes += [Note(text, on_card=False) for text in notes_on_gradients([case.pool for case in accuracy.worst_cases])]
    notes += flag_notes(rates)
    notes += [Note(text) for section in sections for text in section.notes()]
    checked_runs = [run.run_id for model in corruptions.models for run in evidence.catalogue.evaluations_of(model)]
    document = StoredDocument(
        dataset=evidence.data.name,
        samples=len(evidence.common),
        finding=finding,
        notes=notes,
        attacks=[_attack_row(evidence, *pair) for pair in zip(evidence.columns, rates, strict=True)],
        models=inputs.ranked,
        differences=differences(evidence.names, rates),
        warnings=warning_rows(evidence),
        sections=sections,
        domain=evidence.domain,
        data_hash=evidence.first_run.data_hash,
        protocol=ProtocolRow(
            seed=evidence.seed,
            samples_wanted=evidence.samples_wanted,
            repeats_wanted=evidence.repeats_asked,
            samples=len(evidence.common),
            accuracy_samples=evidence.prefix,
        ),
        sample_ids=_sample_ids(evidence),
        class_names=evidence.class_names,
        query=query,
        baseline_run_id=corruptions.baseline.run_id if corruptions.baseline else None,
        checked_runs=checked_runs,
        looks=looks,
    )
    if not (by and rates):
        return document.with_notes(notes_on_devices(evidence, {name: [name] for name in evidence.names}))
    medians = document.section(CurveSection).exact_medians()
    grouping = group_models(by, evidence, models, rates, threats, medians, accuracy.worst_cases, looks)
    device_notes = notes_on_devices(evidence, {group.name: group.members for group in grouping.groups})
    grouping = replace(grouping, notes=grouping.notes + device_notes)
    return replace(
        document.with_notes(grouping.notes),
        sections=[LineSection(grouping.lines), *sections],
        grouping=grouping,
        finding=group_verdict(models, grouping, supply, profiles),
    )


def _require_common_samples(evidence: Evidence) -> None:
    if evidence.columns and not len(evidence.common):
        weakest = int(np.argmin(evidence.correct.sum(1)))
        raise HarnessError(
            f"None of the {len(evidence.samples)} stored samples is classified correctly by every model; "
            f"{evidence.models[weakest].name} gets {evidence.correct[weakest].sum()} right. "
            "Leave it out with exclude=NAME, or add fill=true to attack more samples."
        )


def _success_rates(evidence: Evidence, column: Column) -> Rates:
    """On the common samples that the attack tested: each model's rate, and its score per sample."""
    tested = evidence.tested[column]
    status = column.status(column.choice.budget, evidence.repeats[column], evidence.reach)[:, :, tested]
    broken = status == Status.BROKEN
    failed = status == Status.FAILED
    scores = Scores(broken.mean(1), (broken | failed).mean(1), np.isin(evidence.common, tested))
    # Whole counts over one denominator, so that equal rates tie exactly.
    tries = status[0].size
    success_rate = broken.sum((1, 2)) / tries
    failed_rate = failed.sum((1, 2)) / tries
    rates = Rates.measured(column.choice.label, success_rate, failed_rate, scores, len(evidence.columns))
    enters_r = column in evidence.r_columns
    return replace(rates, enters_r=enters_r, verdict_only=not enters_r and column in evidence.verdict_columns)


def _model_rows(
    evidence: Evidence, rates: list[Rates], threats: Threats, accuracy: Accuracy, standings: Standings | None
) -> list[StoredModelRow]:
    """In the order of the evidence."""
    ranked = ranked_models(evidence.names, rates, standings.order if standings else None, threats.rates)
    return [
        StoredModelRow(
            **vars(replace(ranked[index], in_doubt=any(pool.is_in_doubt(model) for pool in threats.pools))),
            clean_accuracy=mean_estimate(accuracy.clean[index]),
            hash=model.hash,
            run_id=model.run_id,
            runs={column.choice.label: [run.run_id for run in column.runs[index]] for column in evidence.columns},
            settings=model.settings,
            doubts={column.choice.label: evidence.checks_fired(model, column) for column in evidence.columns},
        )
        for index, model in enumerate(evidence.models)
    ]


def _attack_row(evidence: Evidence, column: Column, rates: Rates) -> StoredAttackRow:
    return StoredAttackRow(
        label=column.choice.label,
        flags=rates.flags,
        record=column.choice.attack,
        selector=column.choice.selector,
        budget=column.choice.budget,
        repeats=evidence.repeats[column],
        deterministic=column.deterministic,
    )


def _sample_ids(evidence: Evidence) -> list[int] | list[str]:
    if paths := evidence.sample_table["paths"]:
        return [paths[position] for position in evidence.common]
    return evidence.samples["id"][evidence.common].tolist()


def _verdict_without_attacks(domain: Domain) -> Finding:
    verdict = "No attack has run, so there is no R."
    if corruption := domain.follow_ups.get(Purpose.CORRUPTION):
        verdict += f" Corruptions enter it when named, as in attacks=[{corruption.example}]."
    return Finding(verdict)
