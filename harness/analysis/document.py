"""A comparison as plain data: the JSON that is written, and that every other format is drawn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from harness.analysis.accuracy import Accuracy, json_budget
from harness.analysis.calibration import calibration_rows
from harness.analysis.certificates import Certificates
from harness.analysis.corruptions import GENERATED_NOTE, Corruptions
from harness.analysis.evidence import Column, Evidence
from harness.analysis.extras import cost_rows, query_rows, transfer_rows
from harness.analysis.gaps import name_list
from harness.analysis.groups import effect_rows, group_members, group_rows, group_verdict, group_warnings
from harness.analysis.ranking import Rates, Row, differences, in_rank_order, ranked_models, verdict
from harness.analysis.rates.table import TypedRates
from harness.analysis.shift import detection_rows, shift_rows, unanswered_notes
from harness.analysis.slices import slice_rows
from harness.core.budgets import UNBUDGETED
from harness.core.errors import HarnessError
from harness.core.outcomes import Status
from harness.stats.intervals import Scores
from harness.stats.summary import causes_text, unanswered_text
from harness.store.models import StoredModel

Document = dict[str, Any]
FORMAT = 1
SECTIONS = (
    "groups",
    "effects",
    "metrics",
    "worst_case",
    "curves",
    "classes",
    "queries",
    "transfer",
    "costs",
    "warnings",
    "corruptions",
    "corruption_summary",
    "shift",
    "detection",
    "slices",
    "calibration",
    "certificates",
)


def compare_evidence(
    evidence: Evidence, by: str | None, rate_limit: float | None, slices: Sequence[str], baseline: str | None
) -> Document:
    _require_common_samples(evidence)
    names = [model.name for model in evidence.models]
    rates, scores = [], {}
    for column in evidence.columns:
        label = column.choice.label
        status = column.status(column.choice.budget, evidence.repeats[column], evidence.reach)
        broken, failed = (status[:, :, evidence.common] == each for each in (Status.BROKEN, Status.FAILED))
        scores[label] = Scores(broken.mean(1), (broken | failed).mean(1))
        # Whole counts over one denominator, so that equal rates tie exactly.
        shares = (each.sum((1, 2)) / each[0].size for each in (broken, failed))
        measured = Rates.measured(label, next(shares), next(shares), scores[label], len(evidence.columns))
        rates.append(replace(measured, enters_r=evidence.enters_r(column)))

    accuracy = Accuracy(evidence)
    rows = ranked_models(names, rates)
    for index, (row, model, clean) in enumerate(zip(rows, evidence.models, accuracy.clean_rows(), strict=True)):
        runs = {column.choice.label: [run.run_id for run in column.runs[index]] for column in evidence.columns}
        row |= clean | {"hash": model.hash, "run_id": model.run_id, "runs": runs, "settings": model.settings}
        row["doubts"] = {column.choice.label: evidence.doubted(model, column) for column in evidence.columns}
    worst_case, corruptions = accuracy.worst_case_rows(), Corruptions(evidence, baseline)
    certificates, paths = Certificates(evidence), evidence.sample_table["paths"]
    consulted = [*evidence.models, *filter(None, [corruptions.baseline])]
    document: Document = _document(names, rates, rows) | {
        "dataset": evidence.data.name,
        "data_hash": evidence.first_run.data_hash,
        "protocol": {
            "seed": evidence.seed,
            "samples_wanted": evidence.samples_wanted,
            "repeats_wanted": evidence.repeats_asked,
            "samples": len(evidence.common),
            "accuracy_samples": evidence.prefix,
        },
        "sample_ids": [paths[each] for each in evidence.common]
        if paths
        else evidence.samples["id"][evidence.common].tolist(),
        "attacks": [_attack_row(evidence, *each) for each in zip(evidence.columns, rates, strict=True)],
        "metrics": accuracy.budget_rows(),
        "worst_case": worst_case,
        "curves": accuracy.curve_rows(),
        "classes": accuracy.class_rows(),
        "class_names": evidence.class_names,
        "queries": query_rows(evidence, rate_limit),
        "transfer": transfer_rows(evidence, in_rank_order(rows)),
        "costs": cost_rows(evidence.models, rows, worst_case),
        "warnings": [
            {"model": doubt.model.name, "check": doubt.check, "message": doubt.message, "command": command}
            for doubt, command in evidence.doubts
        ],
        "rate_limit": rate_limit,
        "corruptions": corruptions.kind_rows(),
        "corruption_summary": corruptions.summary_rows(),
        "baseline": corruptions.baseline and corruptions.baseline.run_id,
        "shift": shift_rows(evidence),
        "detection": detection_rows(evidence),
        "slices": slice_rows(evidence, slices, accuracy, corruptions, certificates),
        "calibration": calibration_rows(evidence, corruptions),
        "certificates": certificates.rows(),
        # The checks and the sections beyond attacks draw on all of these.
        "checked_runs": [run.run_id for model in consulted for run in evidence.catalogue.evaluations_of(model)],
    }
    document["notes"] = [*unknown_notes(evidence), *_evidence_notes(evidence), *document["notes"], *corruptions.notes]
    if by and evidence.columns:
        groups = group_members(evidence.models, by)
        starts = [model.initial_hash for model in evidence.models]
        effects = effect_rows(groups, starts, scores)
        document |= {
            "by": by,
            "groups": group_rows(groups, rows, document["curves"]),
            "effects": effects,
            "group_verdict": group_verdict(effects, by),
        }
        document["notes"] += group_warnings(groups, evidence.models, by)
    return document


def compare_typed(table: TypedRates, samples: int | None) -> Document:
    rates = table.for_ranking(samples)
    document = _document(table.models, rates, ranked_models(table.models, rates))
    document["notes"] = table.notes + document["notes"]
    return document | {"dataset": table.source, "protocol": {"samples": samples}}


def _document(names: list[str], rates: list[Rates], rows: list[Row]) -> Document:
    return {
        "format": FORMAT,
        "dataset": None,
        "protocol": {},
        "verdict": verdict(rows),
        "notes": [note for attack in rates for note in _attack_notes(attack)],
        "attacks": [{"label": attack.label, "flags": attack.flags} for attack in rates],
        "models": in_rank_order(rows),
        "by": None,
        "group_verdict": None,
        **{section: [] for section in SECTIONS},
        "differences": differences(names, rates),
        "sample_ids": [],
        "class_names": [],
    }


def _require_common_samples(evidence: Evidence) -> None:
    if evidence.columns and not len(evidence.common):
        weakest = int(np.argmin(evidence.correct.sum(1)))
        raise HarnessError(
            f"None of the {len(evidence.samples)} stored samples is classified correctly by every model; "
            f"{evidence.models[weakest].name} gets {evidence.correct[weakest].sum()} right. "
            "Leave it out with exclude=NAME, or add fill=true to attack more samples."
        )


def _attack_row(evidence: Evidence, column: Column, rates: Rates) -> Row:
    return {
        "label": column.choice.label,
        "title": column.choice.attack.full_label,
        "selector": column.choice.selector,
        "norm": column.choice.attack.norm,
        "budget": json_budget(column.choice.budget),
        "repeats": evidence.repeats[column],
        "deterministic": column.deterministic,
        "flags": rates.flags,
        "attack": column.choice.attack.model_dump(),
    }


def _attack_notes(attack: Rates) -> list[str]:
    wording = {
        "not in R": "its source is one of the compared models, so it is shown but left out of R",
        "within noise": "its spread is within noise, so its share of each R could be anything from 0 to 1",
        "saturated": f"it is saturated ({'nearly always' if attack.success.min() > 0.5 else 'hardly ever'} "
        "succeeds), so it says little about these models",
        "attack failed": "it could not run on some samples. Its rates are shown as bounds, R counts verified "
        "successes, and ranks assume that the failed tries would have succeeded",
    }
    return [f"{attack.label}: {'; '.join(wording[flag] for flag in attack.flags)}."] if attack.flags else []


def unknown_notes(evidence: Evidence) -> list[str]:
    """Why figures are bounds."""
    notes = [
        f"{model.name}: its {unanswered_text(unanswered)}"
        for model, unanswered in zip(evidence.models, evidence.unanswered[:, : evidence.prefix], strict=True)
        if unanswered.any()
    ]
    for column in evidence.columns:
        budget, repeats = column.choice.budget, evidence.repeats[column]
        by_causes: dict[str, list[StoredModel]] = {}
        for model, outcomes in zip(evidence.models, column.outcomes, strict=True):
            failed = outcomes.status(budget, repeats)[:, : evidence.reach] == Status.FAILED
            if failed.any():
                causes = causes_text(outcomes.causes(budget, repeats)[:, : evidence.reach][failed])
                by_causes.setdefault(causes, []).append(model)
        notes += [
            f"{column.choice.label}: tries on {name_list(models)} failed because of {causes}."
            for causes, models in by_causes.items()
        ]
    return notes + unanswered_notes(evidence)


def _evidence_notes(evidence: Evidence) -> list[str]:
    notes = []
    found, wanted = len(evidence.common), evidence.samples_wanted
    if evidence.short_of_samples:
        notes.append(f"The stored runs hold only {found} of {wanted} common samples. fill=true attacks the rest.")
    elif evidence.columns and found < wanted < evidence.first_run.test_size:
        notes.append(f"The whole test split holds only {found} of {wanted} common samples.")
    for column in evidence.columns:
        choice = column.choice
        if evidence.short_of_repeats(column):
            notes.append(
                f"{choice.label}: the models share only {evidence.repeats[column]} of {column.repeats_wanted} "
                "repeats. fill=true runs the rest."
            )
        notes += [
            f"{choice.label}: {note}" for note in dict.fromkeys(note for runs in column.runs for note in runs[-1].notes)
        ]
        if choice.attack.settings.get("skip_survived"):
            notes.append(f"{choice.label}: samples that survived a larger budget were assumed to survive smaller ones.")
        if choice.attack.method.starts_adversarial and choice.budget == UNBUDGETED:
            notes.append(
                f"{choice.label}: without a budget it succeeds at its verified start, so it cannot separate models."
            )
    notes += [f"{model.name}: {note}." for model in evidence.models for note in model.behaviour.notes]
    if evidence.data.source.corruption and not evidence.data.source.published:
        notes.append(GENERATED_NOTE)
    for twin, count in Counter(model.hash for model in evidence.models).items():
        if count > 1:
            notes.append(f"These are one model: {name_list([each for each in evidence.models if each.hash == twin])}.")
    return notes + evidence.notes
