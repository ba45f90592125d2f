"""Finding the runs that answer a comparison, or saying which are missing."""

from collections import Counter
from collections.abc import Callable, Sequence

from harness.analysis.choices import THREAT_SETTINGS, Choice, Selector, choose, stored_choices
from harness.analysis.datasets import Data, Runs, choose_data
from harness.analysis.evidence import Column, Evidence, Scope
from harness.analysis.gaps import Gap, MissingEvidence, filling_commands, name_list
from harness.analysis.selection import Catalogue
from harness.core.errors import HarnessError, suggest
from harness.core.specs import Protocol
from harness.protocol.order import require_within_limits, sample_limit
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel


def gather(
    catalogue: Catalogue,
    models: list[StoredModel],
    attacks: Sequence[str | Choice],
    scope: Scope,
    data: Data | str | None = None,
    *,
    limited: bool = True,
) -> Evidence:
    """Without `attacks`, every attack that any of the models has met. Unlike runs are never pooled.

    `limited` is false for a scope that was saved, to which the limits on a request do not apply.
    """
    # Damaged runs have a say in what is compared, so that their loss shows as a gap and not as a milder test.
    stored: Runs = {model: catalogue.records_of(model) for model in models}
    if len(models) == 1 and not attacks and catalogue.evaluations_of(models[0]):
        # A model on its own gets no verdict, so it is shown with what is left.
        stored = {models[0]: catalogue.evaluations_of(models[0])}
    data, notes = (data, []) if isinstance(data, Data) else choose_data(stored, data)
    stored = data.runs_in(stored)
    seed, about_seed = _protocol_seed(stored, scope.seed)
    whole = {run.run_id for model in models for run in catalogue.evaluations_of(model)}
    runs: Runs = {
        model: [run for run in own if run.run_id in whole] for model, own in _on_the_same_samples(stored, seed).items()
    }
    if limited:
        _require_manageable(scope, [run for own in stored.values() for run in own], seed)
    choices, remarks = _choices(attacks, stored, runs, lambda peers: scope.protocol(peers, seed), data, catalogue)

    columns, answering = [], []
    for choice in choices:
        own_runs = [choice.runs_in(runs[model]) for model in models]
        answers = [run for own in own_runs for run in own if run.answers(choice.budget)]
        outcomes = [catalogue.outcomes(own) for own in own_runs]
        columns.append(Column(choice, own_runs, outcomes, scope.protocol(answers, seed).repeats))
        answering += answers
    answering = answering or [run for own in runs.values() for run in own]
    samples = sample_limit(scope.protocol(answering, seed).samples, answering[0].test_size)
    doubts = [
        (doubt, "".join(filling_commands([doubt.next_step], catalogue.store.location)))
        for model in models
        for doubt in catalogue.masking_warnings(model, seed, answering[0].data_hash)
        if any(doubt.attack.key == choice.attack.key for choice in choices)
    ]
    notes += about_seed + remarks + catalogue.damage_notes(models)
    return Evidence(catalogue, models, data, runs, columns, seed, samples, scope.repeats, notes, doubts)


def _choices(
    attacks: Sequence[str | Choice],
    stored: Runs,
    runs: Runs,
    protocol_like: Callable[[Sequence[Evaluation]], Protocol],
    data: Data,
    catalogue: Catalogue,
) -> tuple[list[Choice], list[str]]:
    """The choices and notes on them. `runs` are those of `stored` that are whole and used the right samples."""
    every_run = [run for own in stored.values() for run in own]
    labels = sorted({run.attack.label for run in every_run})
    met = sorted({run.attack.label for run in every_run if run.attack.role.is_adversarial})
    if not (attacks or met) and all(runs.values()):
        return [], []
    wanted: list[Choice | Selector] = []
    for each in attacks or met or ["fgsm"]:
        if isinstance(each, Choice):
            wanted.append(each)
            continue
        named = Selector.parse(each)
        if named.name in ("certify", "clean", "ood"):
            raise HarnessError(
                f"{named.name} breaks no sample, so it cannot enter R. Leave it out; it has its own table."
            )
        split_by = ("name",) if named.name == "corruption" else ("source",) if attacks else THREAT_SETTINGS
        wanted += named.per_variant(every_run, split_by)
    choices: list[Choice] = []
    notes: list[str] = []
    causes: list[str] = []
    gaps: list[Gap] = []
    for attack in wanted:
        choice: Choice | None
        if isinstance(attack, Choice):
            choice = attack
        else:
            selector = attack
            choice, remarks = choose(selector, runs)
            notes += remarks
            # An attack that ran only on other samples still shows which settings were meant.
            choice = choice or choose(selector, stored)[0]
        if choice is None:
            causes.append(
                f"None of these models has met {selector.text}. {suggest(selector.name, labels) * bool(labels)}"
            )
            gaps += [data.gap(model, selector.spec, protocol_like(every_run)) for model in stored]
        elif lacking := [model for model in stored if not choice.answered_by(runs[model])]:
            protocol = protocol_like(choice.runs_in(every_run))
            gaps += [data.gap(model, choice.spec, protocol) for model in lacking]
            causes.append(_cause(choice, lacking, stored, runs, catalogue))
        elif not any((each.attack.key, each.budget) == (choice.attack.key, choice.budget) for each in choices):
            choices.append(choice)
    if gaps:
        raise MissingEvidence(causes, gaps, catalogue.store.location)
    return choices, notes


def _require_manageable(scope: Scope, runs: Sequence[Evaluation], seed: int) -> None:
    """As many repeats as a stored run has can always be compared."""
    if scope.repeats and all(scope.repeats > run.protocol.repeats for run in runs):
        test_size = max((run.test_size for run in runs), default=0)
        require_within_limits(sample_limit(scope.protocol(runs, seed).samples, test_size), scope.repeats)


def _protocol_seed(stored: Runs, asked: int | None) -> tuple[int, list[str]]:
    if asked is not None:
        return asked, []
    # The seed under which most pairs of model and attack have run.
    pairs = {(run.protocol.seed, model, run.attack.key) for model, own in stored.items() for run in own}
    coverage = Counter(seed for seed, _, _ in pairs)
    seed = min(coverage, key=lambda seed: (-coverage[seed], seed), default=0)
    others = ", ".join(str(other) for other in sorted(coverage) if other != seed)
    return seed, [f"This uses protocol.seed={seed}. Runs with protocol.seed={others} are left out."] * bool(others)


def _on_the_same_samples(stored: Runs, seed: int) -> Runs:
    """Where the data differs between runs, that of most runs counts."""
    every_run = [run for own in stored.values() for run in own]
    hashes = Counter(run.data_hash for run in every_run).most_common(1)
    return {
        model: [run for run in own if run.protocol.seed == seed and run.data_hash == hashes[0][0]]
        for model, own in stored.items()
    }


def _cause(choice: Choice, lacking: list[StoredModel], stored: Runs, usable: Runs, catalogue: Catalogue) -> str:
    cause = f"There are no outcomes of {choice.selector} for {name_list(lacking)}."
    for model in lacking:
        related = [run for run in stored[model] if run.attack.label == choice.attack.label]
        if any(run not in catalogue.evaluations_of(model) for run in related):
            return f"{cause} A run of {model.name} under that attack is damaged."
        if alike := [run for run in related if run in usable[model]]:
            forms = ", ".join(each.selector for each in stored_choices(alike))
            return f"{cause} What {model.name} has ({forms}) differs in budget, settings or version."
        if related:
            return f"{cause} The runs of {model.name} used other data or another protocol.seed."
    return cause
