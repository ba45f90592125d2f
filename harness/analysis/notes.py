"""What a reader must know about the evidence behind the figures."""

from collections.abc import Iterable, Sequence

from harness.analysis.document import Note, WarningRow
from harness.analysis.equal_access import levelled_column
from harness.analysis.evidence import Column, Evidence
from harness.analysis.gaps import filling_commands, name_list
from harness.analysis.ranking import Flag, Rates
from harness.analysis.sections.shift import notes_on_nan_outputs
from harness.core.behaviour import least_of_unequal
from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import Status
from harness.stats.summary import causes_text, unanswered_text
from harness.stats.untested import left_out, left_out_text
from harness.store.models import StoredModel


def warning_rows(evidence: Evidence) -> list[WarningRow]:
    rows = []
    for warning in evidence.warnings:
        commands = filling_commands([warning.next_step], evidence.catalogue.store.location)
        rows.append(WarningRow(warning.model.name, warning.check, warning.message, commands[0] if commands else ""))
    return rows


def said_once(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a model or attack and what is said of it: each text once, after all that it is said of."""
    subjects_by_text: dict[str, dict[str, None]] = {}
    for subject, text in remarks:
        subjects_by_text.setdefault(text, {})[subject] = None
    return [
        f"{'Each of ' if len(subjects) > 1 else ''}{', '.join(subjects)}: {text}"
        for text, subjects in subjects_by_text.items()
    ]


def flag_notes(attacks: Sequence[Rates]) -> list[Note]:
    notes = []
    # The definition of R says why the default attack is not in it.
    noted = [attack for attack in attacks if Flag.IN_VERDICT not in attack.flags]
    for flag in Flag:
        flagged = [attack for attack in noted if flag in attack.flags]
        texts = said_once((attack.label, f"{_flag_text(flag, attack)}.") for attack in flagged)
        # Saturation only keeps an attack from telling models apart, and a card is about one model.
        notes += [Note(text, on_card=flag is not Flag.SATURATED) for text in texts]
    return notes


def notes_on_bounds(evidence: Evidence) -> list[str]:
    """What figures do not know: NaN outputs, failed tries, and samples that an attack could not change."""
    by_model = zip(evidence.models, evidence.unanswered[:, : evidence.prefix], strict=True)
    notes = said_once((model.name, f"its {unanswered_text(missing)}") for model, missing in by_model if missing.any())
    for column in evidence.columns:
        notes += _notes_on_failed_tries(evidence, column)
    return notes + notes_on_nan_outputs(evidence)


def notes_on_sources(evidence: Evidence) -> list[str]:
    """An alias moves, so a model's name may not say which version was compared."""
    return [
        f"{model.name} was fetched as {source.uri}: {source.meaning}."
        for model in evidence.models
        for source in model.sources
    ]


def evidence_notes(evidence: Evidence) -> list[str]:
    """Where the evidence is less than was asked for, or other than a reader would assume."""
    notes = []
    found = len(evidence.common)
    requested = evidence.samples_wanted
    if evidence.short_of_samples:
        notes.append(f"The stored runs hold only {found} of {requested} common samples. fill=true attacks the rest.")
    elif evidence.columns and found < requested < evidence.first_run.test_size:
        notes.append(f"The whole test split holds only {found} of {requested} common samples.")
    notes += said_once(
        (column.choice.label, note) for column in evidence.columns for note in notes_on_attack(evidence, column)
    )
    notes += said_once((model.name, f"{note}.") for model in evidence.models for note in model.behaviour.notes)
    if evidence.data.source.corruption and not evidence.data.source.published:
        notes.append(evidence.domain.corruptions.generated_note)
    by_hash: dict[str, list[StoredModel]] = {}
    for model in evidence.models:
        by_hash.setdefault(model.hash, []).append(model)
    notes += [f"These are one model: {name_list(twins)}." for twins in by_hash.values() if len(twins) > 1]
    return notes + notes_on_sources(evidence) + evidence.notes


def _flag_text(flag: Flag, attack: Rates) -> str:
    match flag:
        case Flag.NOT_IN_R | Flag.IN_VERDICT:
            return "its source is one of the compared models, so it is shown but left out of R"
        case Flag.WITHIN_NOISE:
            return "taken alone, its spread is within noise, so it could add anything from 0 to 1 to R"
        case Flag.SATURATED:
            how_often = "nearly always" if attack.success.min() > 0.5 else "hardly ever"
            return f"it is saturated ({how_often} succeeds), so it says little about these models"
        case Flag.ATTACK_FAILED:
            return (
                "it could not run on some samples. Its rates are shown as bounds, R counts verified "
                "successes, and the rank by R assumes that the failed tries would have succeeded"
            )


def _notes_on_failed_tries(evidence: Evidence, column: Column) -> list[str]:
    budget = column.choice.budget
    repeats = evidence.repeats[column]
    is_left_out = left_out(column.tries(budget, repeats, evidence.reach))
    notes = []
    if is_left_out.any():
        notes.append(f"{column.choice.label}: it {left_out_text(int(is_left_out.sum()), evidence.reach)}")
    models_by_causes: dict[str, list[StoredModel]] = {}
    for model, outcomes in zip(evidence.models, column.outcomes, strict=True):
        failed = (outcomes.status(budget, repeats)[:, : evidence.reach] == Status.FAILED) & ~is_left_out
        if failed.any():
            causes = causes_text(outcomes.causes(budget, repeats)[:, : evidence.reach][failed])
            models_by_causes.setdefault(causes, []).append(model)
    return notes + [
        f"{column.choice.label}: tries on {name_list(models)} failed because of {causes}."
        for causes, models in models_by_causes.items()
    ]


def notes_on_attack(evidence: Evidence, column: Column) -> list[str]:
    notes = []
    if evidence.short_of_repeats(column):
        shared = evidence.repeats[column]
        notes.append(f"the models share only {shared} of {column.repeats_wanted} repeats. fill=true runs the rest.")
    notes += dict.fromkeys(note for runs in column.runs for note in runs[-1].notes)
    seen = {runs[-1].attack.access for runs in column.runs}
    if least := least_of_unequal(seen):
        remedy = f"It has also run on {least} alone, on all of them."
        if levelled_column(evidence, column) is None:
            remedy = f"attack=strongest attack.access={least} treats them alike."
        notes.append(
            f"it saw {' of some models and '.join(sorted(seen))} of others, which makes it stronger on some. {remedy}"
        )
    method = column.choice.attack.method
    if method.skips_survivors:
        notes.append("samples that survived a larger budget were assumed to survive smaller ones.")
    if method.starts_adversarial and column.choice.budget == UNBUDGETED:
        notes.append("without a budget it succeeds at its verified start, so it cannot separate models.")
    return notes
