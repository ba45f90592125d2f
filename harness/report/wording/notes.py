"""What a reader of any report must know about the evidence behind its figures."""

from collections.abc import Iterable, Mapping, Sequence

from harness.analysis.checks.equal_access import levelled_column
from harness.analysis.checks.suggested_attacks import next_attack
from harness.analysis.rank.pools import Pool
from harness.analysis.sections.shift import on_other_data
from harness.analysis.select.attacks import Match
from harness.analysis.select.evidence import Column, Evidence
from harness.analysis.select.gaps import name_list
from harness.core.behaviour import NO_GRADIENTS, least_of_unequal
from harness.core.budgets import UNBUDGETED, frozen_text
from harness.core.commands import evade_key
from harness.protocol.suggested_attacks import Purpose
from harness.report.wording.figures import in_words
from harness.stats.answers import unanswered
from harness.stats.sequential import SequentialTest
from harness.stats.summary import causes_text, unanswered_text
from harness.stats.untested import left_out_text
from harness.store.records.models import StoredModel


def said_once(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """Say each text once, after all the models or attacks that it is said of."""
    subjects_by_text: dict[str, dict[str, None]] = {}
    for subject, text in remarks:
        subjects_by_text.setdefault(text, {})[subject] = None
    return [
        f"{'Each of ' if len(subjects) > 1 else ''}{', '.join(subjects)}: {text}"
        for text, subjects in subjects_by_text.items()
    ]


def notes_on_unused(evidence: Evidence, *, with_superseded: bool = True) -> list[str]:
    """Say what else the store holds, and how to choose it. Runs that the present code has superseded are optional."""
    unused, notes = evidence.unused, []
    if unused.datasets:
        others = ", ".join(unused.datasets)
        notes.append(f"This uses {evidence.data.name}. Also stored, and chosen by dataset=NAME: {others}.")
    if unused.views:
        own = evade_key(evidence.data.source.evade) or "the runs without evade"
        others = " or ".join(view.key for view in unused.views)
        notes.append(f"This uses {own}. Other runs on these samples are chosen by {others}.")
    if unused.seeds:
        others = ", ".join(map(str, unused.seeds))
        notes.append(f"This uses protocol.seed={evidence.seed}. Runs with protocol.seed={others} are left out.")
    for match in unused.matches:
        choice = match.choice
        if match.is_present is False or (match.other_versions and (with_superseded or not match.is_present)):
            notes.append(_version_note(match))
        if others := ", ".join(form.selector for form in match.other_forms):
            notes.append(
                f"{choice.label} is {choice.selector} here. Also stored, and chosen by attacks=[...]: {others}."
            )
    return notes


def _version_note(match: Match) -> str:
    attack = match.choice.attack
    reason = {
        True: "that of the present code",
        False: "which is not that of the present code; evaluate the models again for that",
        None: "the last that all these models have met",
    }[match.is_present]
    if attack.has_false_proofs:
        reason = "whose proofs could be false and do not count; evaluate the models again"
    left_out = f" Left out: version {', '.join(match.other_versions)}." if match.other_versions else ""
    return f"{match.choice.selector} is at version {attack.version} here, {reason}.{left_out}"


def notes_on_damage(evidence: Evidence) -> list[str]:
    return [
        f"Damaged runs of {name} are left out of every figure and check: {', '.join(titles)}."
        for name, titles in evidence.unused.damaged.items()
    ]


def notes_on_bounds(evidence: Evidence) -> list[str]:
    """Say what the figures do not know: NaN outputs, failed tries, and samples that an attack could not change."""
    by_model = zip(evidence.names, evidence.unanswered[:, : evidence.prefix], strict=True)
    notes = said_once((name, f"its {unanswered_text(missing)}") for name, missing in by_model if missing.any())
    for column in evidence.columns:
        label = column.choice.label
        if unchanged := int(evidence.unchanged[column].sum()):
            notes.append(f"{label}: it {left_out_text(unchanged, evidence.reach)}")
        failing: dict[str, list[StoredModel]] = {}
        for model, causes in evidence.failure_causes[column].items():
            failing.setdefault(causes_text(causes), []).append(model)
        notes += [f"{label}: tries on {name_list(models)} failed because of {why}." for why, models in failing.items()]
    for other in (*on_other_data(evidence, labelled=True), *on_other_data(evidence, labelled=False)):
        if (missing := unanswered(other.other)).any():
            notes.append(f"{other.model}: its {unanswered_text(missing, f'samples of {other.dataset}')}")
    return notes


def notes_on_sources(evidence: Evidence) -> list[str]:
    """An alias moves, so a model's name may not say which version was compared."""
    return [
        f"{model.name} was fetched as {source.uri}: {source.meaning}."
        for model in evidence.models
        for source in model.sources
    ]


def notes_on_attacks(parts: Sequence[Evidence]) -> list[str]:
    """Say each note on these attacks once. A sentence that all their runs hold, as on the data, names none of them."""
    notes = {column.choice.label: _notes_on_attack(part, column) for part in parts for column in part.columns}
    remarks = [(label, note) for label, own in notes.items() for note in own]
    general = {note: None for _, note in remarks if note[0].isupper() and all(note in own for own in notes.values())}
    return [*general, *said_once((label, note) for label, note in remarks if note not in general)]


def _notes_on_attack(evidence: Evidence, column: Column) -> list[str]:
    notes = []
    if evidence.short_of_repeats(column):
        shared = evidence.repeats[column]
        notes.append(f"the models share only {shared} of {column.repeats_wanted} repeats. fill=true runs the rest.")
    latest = [runs[-1] for runs in column.runs]
    # A run's own note on frozen features is for its budget, which need not be the chosen one.
    notes += dict.fromkeys(note for run in latest for note in run.notes if note != frozen_text(run.frozen_at(run.eps)))
    runs = (run for runs in column.runs for run in runs)
    if frozen := list(dict.fromkeys(name for run in runs for name in run.frozen_at(column.choice.budget))):
        notes.append(frozen_text(frozen))
    seen = {run.attack.access for run in latest}
    if least := least_of_unequal(seen):
        remedy = f"It has also run on {least} alone, on all of them."
        if levelled_column(evidence, column) is None:
            attack, strongest = column.choice.attack, evidence.domain.suggested_attacks[Purpose.STRONGEST]
            word = attack.full_label if attack.norm in strongest.namesakes else strongest.kind
            remedy = f"attack={word}:access={least} treats them alike."
        notes.append(
            f"it saw {' of some models and '.join(sorted(seen))} of others, which makes it stronger on some. {remedy}"
        )
    method = column.choice.attack.method
    if method.skips_survivors:
        notes.append("samples that survived a larger budget were assumed to survive smaller ones.")
    if method.starts_adversarial and column.choice.budget == UNBUDGETED:
        notes.append("without a budget it succeeds at its verified start, so it cannot separate models.")
    return notes


def notes_on_settling(sequential: SequentialTest) -> list[str]:
    if len(set(sequential.sizes)) < 2:
        return []
    *earlier, last = dict.fromkeys(sequential.sizes)
    return [
        f"The verdict allows for a look at each of {', '.join(map(str, earlier))} and {last} samples, "
        "so it takes clearer evidence than a single look would."
    ]


def notes_on_few_samples(evidence: Evidence, samples: Mapping[Column, int] | None = None) -> list[str]:
    """`samples` are those that each attack has, if they are not the ones that a comparison of it would use."""
    notes = []
    for column, count in (samples or {column: evidence.samples_of(column) for column in evidence.columns}).items():
        if count < evidence.samples_wanted:
            fix = "" if column.choice.attack.from_python else " fill=true attacks the rest."
            notes.append(f"{column.choice.selector} has only {count} of {evidence.samples_wanted} samples.{fix}")
    return notes


def notes_on_gradients(pools: Sequence[Pool]) -> list[str]:
    """Name, in one note, all the models whose figure is a bound because they are black boxes."""
    black_boxes = (model for pool in pools for model in pool.evidence.models if pool.lacked_gradients(model))
    names = list(dict.fromkeys(model.name for model in black_boxes))
    return [f"{'Each of ' if len(names) > 1 else ''}{in_words(names)} {NO_GRADIENTS}"] if names else []


def strongest_advice(pools: Sequence[Pool], purpose: str) -> str:
    """A sentence with the keys that run the strongest attack in these threats. Empty if there is none."""
    selectors = ",".join(dict.fromkeys(filter(None, map(_selector, pools))))
    return f"{purpose}, use 'attacks=[{selectors}]' fill=true." if selectors else ""


def worst_case_advice(pools: Sequence[Pool]) -> str:
    """Advise the strongest attack where the best has not run. The other threats keep theirs, so that none drops out."""
    added = {pool: _selector(pool) for pool in pools if not pool.has_best_attack}
    if not any(added.values()):
        return ""
    best = (max(pool.direct, key=lambda column: column.choice.attack.is_best) for pool in pools if not added.get(pool))
    selectors = dict.fromkeys([*filter(None, added.values()), *(column.choice.selector for column in best)])
    return f"For a tighter figure, use 'attacks=[{','.join(selectors)}]' fill=true."


def _selector(pool: Pool) -> str:
    """The strongest attack within a pool's threat, as `attacks=[...]` names it. Empty if there is none."""
    spec = next_attack(pool.evidence.domain, Purpose.STRONGEST, pool.threat.norm, pool.budget)
    if spec is None or spec.eps is None or pool.targeted:
        return ""
    return spec.word
