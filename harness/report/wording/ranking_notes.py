"""The notes of a comparison."""

from collections.abc import Sequence

import numpy as np

from harness.analysis.comparison import Changes, Ranking, StoredRanking
from harness.analysis.rank.ranking import Flag
from harness.analysis.rates.success_rates import Reading
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gaps import filling_commands, name_list
from harness.domains.tabular.lines import named_lines
from harness.report.wording.audit import notes_on_choices, notes_on_limit
from harness.report.wording.figures import in_words
from harness.report.wording.notes import (
    notes_on_attacks,
    notes_on_bounds,
    notes_on_damage,
    notes_on_gradients,
    notes_on_settling,
    notes_on_sources,
    notes_on_unused,
    said_once,
)
from harness.report.wording.verdict import verdict_text
from harness.stats.summary import unanswered_text
from harness.stats.untested import left_out_text
from harness.store.records.models import StoredModel

# Of the notes on how a saved comparison has changed, the terminal's summary shows so many.
MOST_CHANGES = 4


def ranking_notes(ranking: Ranking) -> list[str]:
    """Return all the notes, with the cautions first."""
    verdict = verdict_text(ranking)
    notes = [*verdict.reservations, *cautions(ranking), *verdict.remarks, *verdict.on_r]
    if not isinstance(ranking, StoredRanking):
        return notes + _on_flags(ranking, list(Flag))
    notes += [*_on_evidence(ranking), *_on_flags(ranking, list(Flag)), *notes_on_sections(ranking)]
    notes += _on_changes(ranking, ranking.changes) if ranking.changes else []
    notes += [f"Saved as {ranking.saved_as}, for reproduce= and extend=."] if ranking.saved_as else []
    return list(dict.fromkeys(notes))


def cautions(ranking: Ranking, *, of_runs: bool = True) -> list[str]:
    """Return the notes that change what the reader of the verdict and its table should believe or do.

    Without `of_runs`, those that evaluating has printed are left out.
    """
    if not isinstance(ranking, StoredRanking):
        return _on_reading(ranking.reading)
    evidence = ranking.evidence
    notes = [*caveats(ranking), *notes_on_choices(ranking.audit), *_on_twins(evidence)]
    notes += [] if ranking.grouping else _on_devices(ranking)
    if not of_runs:
        return notes
    notes += [*notes_on_bounds(evidence), *notes_on_attacks([evidence]), *notes_on_gradients(ranking.pools)]
    notes += _on_common_samples(evidence) if evidence.prefix < evidence.samples_wanted else []
    notes += [*_on_detectors(ranking), *notes_on_damage(evidence), *notes_on_sources(evidence)]
    notes += notes_on_unused(evidence, with_superseded=False)
    return notes + (_on_changes(ranking, ranking.changes)[:MOST_CHANGES] if ranking.changes else [])


def caveats(ranking: Ranking) -> list[str]:
    """The notes on groups and on an unfinished audit, which change what the verdict means and so stand beside it."""
    if not isinstance(ranking, StoredRanking):
        return []
    if not ranking.grouping:
        return notes_on_limit(ranking.audit)
    other = ranking.grouping.other_settings
    notes = []
    for group, mixed in other.mixed.items():
        listing = "; ".join(f"{setting} ({', '.join(values)})" for setting, values in mixed.items())
        notes.append(
            f"The group {group} mixes recipes: {listing}. Its spread is not that of seeds alone; "
            "narrow it with where.KEY=VALUE."
        )
    if settings := ", ".join(other.confounded):
        notes.append(f"The groups also differ in {settings}, so an effect may not be due to {ranking.grouping.key}.")
    return notes + _on_devices(ranking)


def _on_evidence(ranking: StoredRanking) -> list[str]:
    """Say where the evidence is less than was asked for, or other than a reader would assume."""
    evidence = ranking.evidence
    notes = [*notes_on_bounds(evidence), *_on_common_samples(evidence), *notes_on_attacks([evidence])]
    notes += said_once((model.name, f"{note}.") for model in evidence.models for note in _notes_on(model, evidence))
    if evidence.data.source.corruption and not evidence.data.source.published:
        notes.append(evidence.domain.corruptions.generated_note)
    return notes + notes_on_sources(evidence) + notes_on_unused(evidence) + notes_on_settling(ranking.sequential)


def _on_common_samples(evidence: Evidence) -> list[str]:
    found, requested = len(evidence.common), evidence.samples_wanted
    if evidence.short_of_samples:
        return [f"The stored runs hold only {found} of {requested} common samples. fill=true attacks the rest."]
    if evidence.columns and evidence.counts_misses:
        return ["No sample is caught by every model, so R and the success rates count clean misses too."]
    if evidence.columns and not evidence.evaded and found < requested < evidence.first_run.test_size:
        return [f"The whole test split holds only {found} of {requested} common samples."]
    return []


def _on_twins(evidence: Evidence) -> list[str]:
    by_hash: dict[str, list[StoredModel]] = {}
    for model in evidence.models:
        by_hash.setdefault(model.hash, []).append(model)
    return [f"These are one model: {name_list(twins)}." for twins in by_hash.values() if len(twins) > 1]


def _on_flags(ranking: Ranking, flags: Sequence[Flag]) -> list[str]:
    # The definition of R says why the default attack is not in it.
    noted = [attack for attack in ranking.attacks if Flag.IN_VERDICT not in attack.flags]
    notes = []
    for flag in flags:
        labels = [attack.label for attack in noted if flag in attack.flags]
        notes += said_once((label, f"{_flag_text(flag, ranking.models[0].success_rate[label])}.") for label in labels)
    return notes


def _flag_text(flag: Flag, rate: float) -> str:
    match flag:
        case Flag.NOT_IN_R | Flag.IN_VERDICT:
            return "its source is one of the compared models, so it is shown but left out of R"
        case Flag.WITHIN_NOISE:
            return "taken alone, it tells no models apart, so it could add anything from 0 to 1 to R"
        case Flag.SATURATED:
            how_often = "nearly always" if rate > 0.5 else "hardly ever"
            return f"it is saturated ({how_often} succeeds), so it says little about these models"
        case Flag.ATTACK_FAILED:
            return (
                "it could not run on some samples. Its rates are shown as bounds, R counts verified "
                "successes, and the rank by R assumes that the failed tries would have succeeded"
            )


def _on_detectors(ranking: StoredRanking) -> list[str]:
    alarms = ranking.sections.detections
    is_naive = alarms and not any(row.adaptive for row in alarms)
    return ["None of these attacks adapts to the detector, so its detection rate says little."] if is_naive else []


def notes_on_sections(ranking: StoredRanking) -> list[str]:
    evidence, corruptions = ranking.evidence, ranking.corruptions
    known, notes = evidence.domain.corruptions, _on_detectors(ranking)
    for kinds in corruptions.missing:
        commands = "; ".join(filling_commands(kinds.gaps, evidence.catalogue.store.location))
        notes.append(
            f"{kinds.count} of {kinds.total} corruptions are left out of their table, since "
            f"they have not run at every severity on {name_list(kinds.models)}. Run: {commands}"
        )
    for edition in corruptions.editions:
        for label, samples in zip(edition.labels, np.asarray(edition.unchanged.any(0)), strict=True):
            if samples.any():
                notes.append(
                    f"{label}: it {left_out_text(int(samples.sum()), samples.size, 'samples over all severities')}"
                )
        corrupted = f"corrupted {evidence.domain.sample_name}s"
        by_model = zip(corruptions.models, edition.unanswered, strict=True)
        notes += [f"{model.name}: its {unanswered_text(nan, corrupted)}" for model, nan in by_model if nan.any()]
    if corruptions.has_other_data and known.published_errors:
        notes.append(f"There is no mCE. {known.published_errors.note}")
    if any(edition.name == known.generated for edition in corruptions.editions):
        notes.append(known.generated_note)
    return notes


def _on_devices(ranking: StoredRanking) -> list[str]:
    notes = []
    for stage, names_by_device in ranking.unlike_devices.items():
        places = "; ".join(f"{in_words(names)} on {device}" for device, names in names_by_device.items())
        notes.append(
            f"The models were {stage} on different devices ({places}), which round differently, so a small difference "
            "may be the device's. Use one device=... for all."
        )
    return notes


def _on_changes(ranking: StoredRanking, changes: Changes) -> list[str]:
    notes = [
        f"{verb}: {', '.join(names)}."
        for verb, names in (("Added", changes.added), ("Removed", changes.removed))
        if names
    ]
    if changes.samples:
        before, kept = changes.samples
        notes.append(
            f"The common samples changed: {ranking.samples} now, of which {kept} are among the {before} before."
        )
    for name, (indicator, rank) in changes.moved.items():
        now = ranking.model_by_name[name]
        notes.append(f"Moved: {name}, R {indicator:.2f} to {now.R:.2f}, rank {rank} to {now.rank}.")
    if changes.extends:
        return [f"Extends {changes.saved_id[:8]}.", *(notes or ["Nothing moved."])]
    outcome = (
        "OTHER RESULTS than were saved" if notes or not changes.has_same_attacks else "the same samples, rates and R"
    )
    return [f"Reproduced {changes.saved_id[:8]} from its source runs, with {outcome}.", *notes]


def _on_reading(reading: Reading) -> list[str]:
    notes = [f"Not read as rates: {named_lines(list(reading.remarks))}."] if reading.remarks else []
    if names := ", ".join(reading.left_out):
        notes.append(f"Left out of R, since they are not success rates of a model: {names}.")
    if names := ", ".join(reading.unknown_attacks):
        notes.append(f"Read as attacks: {names}. Remove any that is something else from the table.")
    if names := ", ".join(reading.small_percentages):
        notes.append(f"Read as percentages of at most 1%, since other numbers in the table are above 1: {names}.")
    if reading.has_false_positive_rates:
        notes.append("This ranking ignores the table's false-positive rates, which could explain a lead.")
    if reading.has_clean_accuracies:
        notes.append("Success rates are 1 − accuracy / clean accuracy.")
    elif reading.from_accuracies:
        notes.append("Success rates are 1 − accuracy, which counts clean errors. A clean column would leave them out.")
    return notes + [
        f"{cell.attack}: the table puts the rate of {cell.model} in doubt ({cell.row['flags']})."
        for cell in reading.with_warnings
    ]


def _notes_on(model: StoredModel, evidence: Evidence) -> list[str]:
    """Under `evade`, the first table shows each threshold."""
    point = model.behaviour.operating_point if evidence.first_run.evaded else None
    return [note for note in model.behaviour.notes if not (point and note == point.text(evidence.class_names))]
