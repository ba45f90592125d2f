"""What `harness evaluate` prints once its jobs have ended: each note once, the verdict, and the next step."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

from harness.analysis.checks.suggested_attacks import next_attack
from harness.analysis.comparison import Query
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Scope
from harness.analysis.select.gaps import printed_location
from harness.analysis.select.groups import group_by_keys, group_by_recipe
from harness.core.commands import evade_key
from harness.core.errors import HarnessError
from harness.core.fields import spell, text_argument
from harness.core.names import whole_name
from harness.domains.registry import domain_of
from harness.protocol.suggested_attacks import Purpose
from harness.report.blocks import Commands, Notes, Paragraph, Report
from harness.report.formats.text import SCREEN_LINES, as_text, on_one_screen
from harness.report.wording.figures import in_words
from harness.report.wording.summary import summaries
from harness.runner.run import Ended, JobResult
from harness.store.base import Store
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel

# What a note can be about, from the shortest way to say it to the longest.
SUBJECTS: Sequence[Callable[[Evaluation], str]] = (
    lambda run: run.model_name,
    lambda run: run.title,
    lambda run: f"{run.model_name} {run.title}",
)
MOST_SUBJECTS = 4


def notes_text(results: Sequence[JobResult]) -> str:
    """Say each note once, after the models or attacks that it is about, unless it is about all."""
    runs = [(result.evaluation, result.notes) for result in results if result.evaluation]
    lines = []
    for note in dict.fromkeys(note for _, notes in runs for note in notes):
        noted, others = ([run for run, notes in runs if (note in notes) == wanted] for wanted in (True, False))
        exact = (subject for subject in SUBJECTS if set(map(subject, noted)).isdisjoint(map(subject, others)))
        names = list(dict.fromkeys(map(next(exact, SUBJECTS[-1]), noted)))
        lines.append(f"{in_words(names, MOST_SUBJECTS)}: {note}" if others else note)
    return as_text(Report("", "", [Notes(lines)]))


def closing_text(ended: Ended, lines_used: int, *, has_warned: bool) -> str:
    """Return a sweep's verdict, where its attacks make one comparison, or a lone attack's next step."""
    attacked = [
        (job.workspace.store, result.model, result.evaluation)
        for job, result in ended
        if result.model and result.evaluation and result.evaluation.attack.role.is_adversarial
    ]
    if not attacked:
        return ""
    stores, models, runs = zip(*attacked, strict=True)
    if len(runs) == 1:
        # A warning has its own next step.
        return "" if has_warned else as_text(Report("", "", [], closing=[_next_step(stores[0], runs[0])]))
    if len({(id(store), run.data_hash, run.protocol.seed) for store, _, run in attacked}) == 1:
        # The jobs have succeeded, whether or not their models have a sample in common.
        with suppress(HarnessError):
            return _verdict(stores[0], list(dict.fromkeys(models)), runs, SCREEN_LINES - lines_used)
    return as_text(
        Report("", "", [], closing=[Commands([_command("list", stores[0])], "Next, see what can be compared:")])
    )


def _next_step(store: Store, run: Evaluation) -> Commands | Paragraph:
    strongest = next_attack(domain_of(run.data), Purpose.STRONGEST, run.attack.norm, run.eps)
    if strongest and strongest.eps and not (run.attack.is_best or run.attack.targeted):
        return Paragraph(f"Next: this attack is weak. For a tighter figure, use attack={strongest.word}.")
    command = _command("card", store, f"name={text_argument(run.model_name)}", *_data_words(run))
    return Commands([command], "Next, compare it with others by harness aggregate, or write its card:")


def _verdict(store: Store, models: Sequence[StoredModel], runs: Sequence[Evaluation], lines: int) -> str:
    """Answer the very `harness aggregate` that is then offered for the full report."""
    catalogue, first = Catalogue.of(store), runs[0]
    titles = [{run.title for run in runs if run.model_name == model.name} for model in models]
    attacks = [title for title in dict.fromkeys(run.title for run in runs) if all(title in each for each in titles)]
    if not attacks:
        raise HarnessError("The models share no attack.")
    names, by = [model.name for model in models], _recipe_keys(models)
    scope = Scope(samples=first.protocol.samples, seed=first.protocol.seed)
    query = Query(
        models=tuple(names),
        attacks=tuple(attacks),
        dataset=whole_name(first.dataset),
        evade=first.data.evade,
        by=tuple(by) or None,
        protocol=scope,
    )
    evidence = query.evidence(catalogue)
    # The command names only what it would not choose by itself.
    words = [f"models={spell(list(map(text_argument, names)))}"] if len(models) < len(catalogue.models) else []
    words += [f"attacks=[{','.join(attacks)}]", *([f"by=[{','.join(by)}]"] if by else [])]
    stored = [run for model in models for run in catalogue.records_of(model)]
    if any(run.dataset != first.dataset for run in stored):
        words += _data_words(first)
    words += [
        f"protocol.{key}={value}"
        for key, value in scope
        if value is not None and any(getattr(run.protocol, key) != value for run in stored)
    ]
    pointer = Commands([_command("aggregate", store, *words, "out=report.html")], "The full report:")
    return on_one_screen(summaries(query.ranking(evidence), pointer, after_jobs=True), lines)


def _recipe_keys(models: Sequence[StoredModel]) -> list[str]:
    """Return the settings that tell the recipes apart, if there are several and each has several seeds."""
    recipes = group_by_recipe(models)
    keys: list[str] = []
    if min(len(recipe.models) for recipe in recipes) > 1:
        for key in (key for key in models[0].spec.flat() if key != "seed"):
            if len(group_by_keys(models, [*keys, key])) > len(group_by_keys(models, keys)):
                keys.append(key)
    return keys


def _data_words(run: Evaluation) -> list[str]:
    return [f"dataset={text_argument(whole_name(run.dataset))}", *shlex.split(evade_key(run.data.evade))]


def _command(name: str, store: Store, *words: str) -> str:
    places = {"store": printed_location(store.location), "mlflow_experiment": store.location.typed_experiment}
    return shlex.join(
        ["harness", name, *words, *(f"{key}={text_argument(text)}" for key, text in places.items() if text)]
    )
