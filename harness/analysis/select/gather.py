"""Finding the runs that answer a comparison, saying which are missing, or having them run."""

import typing
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from harness.analysis.select.attacks import THREAT_SETTINGS, Choice, Match, Selector, choose, stored_choices
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data, Runs, all_runs, choose_data
from harness.analysis.select.evidence import Column, Evidence, Scope, Unused
from harness.analysis.select.gaps import Gap, MissingEvidence, name_list
from harness.analysis.select.harmless import as_number
from harness.core.commands import evade_key
from harness.core.errors import HarnessError, suggest
from harness.core.specs import DEFAULT_ATTACK, Protocol, SampleCount
from harness.protocol.domain import Domain
from harness.protocol.order import require_within_limits, sample_limit
from harness.protocol.registry import usual_repeats
from harness.stats.sequential import FIRST_SIZE, SequentialTest
from harness.store.base import Store
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel

Gather = Callable[[Catalogue], Evidence]


class Fill(typing.Protocol):
    """A function that runs the evaluations that `gather` lacks, and returns its evidence.

    With `common`, it goes on until there are enough samples that all models get right. Otherwise it completes a plain
    prefix of the order.
    """

    def __call__(self, gather: Gather, *, common: bool) -> Evidence: ...


@dataclass(frozen=True)
class _Stored:
    """Each model's runs on the chosen data."""

    catalogue: Catalogue
    data: Data
    scope: Scope
    seed: int
    # All the runs, with damaged ones and those of other seeds.
    recorded: Runs
    # The runs that are whole and used the right samples.
    usable: Runs
    # The same samples with another `evade`, or without.
    views: list[Data]

    def protocol_like(self, runs: Sequence[Evaluation]) -> Protocol:
        return self.scope.protocol(runs, self.seed)

    def first_protocol(self, kind: str) -> Protocol:
        """The protocol for an attack that has not run. One that runs once neither lends nor takes repeats."""
        runs, usual = all_runs(self.recorded), usual_repeats(kind)
        alike = (run.protocol.repeats for run in runs if usual_repeats(run.attack.kind) == usual)
        return self.protocol_like(runs).model_copy(update={"repeats": self.scope.repeats or max(alike, default=usual)})


def gather_or_fill(store: Store, gather: Gather, fill: Fill | None, *, common: bool) -> Evidence:
    """Gather the evidence, and let `fill` run what is missing. Without it, a gap raises MissingEvidence."""
    return fill(gather, common=common) if fill else gather(Catalogue.of(store))


def gather(
    catalogue: Catalogue,
    models: list[StoredModel],
    attacks: Sequence[str | Choice],
    scope: Scope,
    data: Data | str | None = None,
    evade: Sequence[str] = (),
    *,
    limited: bool = True,
) -> Evidence:
    """Line up the stored outcomes of these models. Unlike runs are never pooled.

    Args:
        catalogue: What the store holds.
        models: The models, in the order that the evidence keeps.
        attacks: Selectors or exact choices. Empty stands for every attack that has run on any of the models.
        scope: The samples, repeats and seed, where they are not to be taken from the runs.
        data: The data, or a pattern for its name. None stands for what the models share.
        evade: The classes whose runs are wanted. Empty leaves that to `data`, or to what the models have met.
        limited: False for a scope that was saved, to which the limits on a request do not apply.
    """
    # Damaged runs have a say in what is compared, so that their loss shows as a gap and not as a milder test.
    recorded: Runs = {model: catalogue.records_of(model) for model in models}
    if len(models) == 1 and not attacks and catalogue.evaluations_of(models[0]):
        # A model on its own gets no verdict, so it is shown with what is left.
        recorded = {models[0]: catalogue.evaluations_of(models[0])}
    data, other_datasets = choose_data(catalogue.store, recorded, data, evade)
    views = [view for view in data.views_in(recorded) if view.source.evade != data.source.evade]
    on_data = data.runs_in(recorded)
    # Where nothing has run with this `evade`, the other runs on its samples show which attacks are meant.
    is_new = bool(views) and not all_runs(on_data)
    recorded = views[0].runs_in(recorded) if is_new else on_data
    seed, other_seeds = _protocol_seed(recorded, scope.seed)
    stored = _Stored(catalogue, data, scope, seed, recorded, _usable_runs(catalogue, on_data, seed), views)
    if limited:
        _require_manageable(stored)
    choices, matches = _choices(attacks, stored)

    columns = []
    answering = []
    for choice in choices:
        runs_by_model = [choice.runs_in(stored.usable[model]) for model in models]
        answers = [run for runs in runs_by_model for run in runs if run.answers(choice.budget)]
        outcomes = [catalogue.outcomes(runs) for runs in runs_by_model]
        columns.append(Column(choice, runs_by_model, outcomes, stored.protocol_like(answers).repeats))
        answering += answers
    answering = answering or all_runs(stored.usable)
    damaged = {model.name: titles for model in models if (titles := catalogue.damaged_runs(model))}
    return Evidence(
        catalogue=catalogue,
        models=models,
        data=data,
        runs=stored.usable,
        columns=columns,
        seed=seed,
        samples_wanted=sample_limit(stored.protocol_like(answering).samples, answering[0].test_size),
        samples_asked=scope.samples or max((run.protocol.samples for run in answering), key=as_number),
        repeats_asked=scope.repeats,
        unused=Unused(other_datasets, views, other_seeds, matches, damaged),
    )


def _choices(attacks: Sequence[str | Choice], stored: _Stored) -> tuple[list[Choice], list[Match]]:
    """Choose each attack, and return what its selector matched too. Every model must have every choice."""
    runs = all_runs(stored.recorded)
    domain = stored.data.domain
    choices: dict[tuple[str, float], Choice] = {}
    matches: list[Match] = []
    causes: list[str] = []
    gaps: list[Gap] = []
    for attack in _requested(attacks, stored):
        if isinstance(attack, Choice):
            choice = attack
        else:
            if found := choose(attack, stored.usable, domain):
                matches.append(found)
            # An attack that ran only on other samples still shows which settings were meant.
            found = found or choose(attack, stored.recorded, domain)
            if found is None:
                causes.append(_never_run(attack, runs))
                protocol = stored.first_protocol(attack.spec.name)
                gaps += [stored.data.gap(model, attack.spec, protocol) for model in stored.usable]
                continue
            choice = found.choice
        lacking = [model for model, usable in stored.usable.items() if not choice.answered_by(usable)]
        if lacking and choice.attack.from_python:
            raise HarnessError(
                f"{_why_lacking(choice, lacking, stored)} That attack is a Python object, so no command can run it. "
                "Pass it to harness.evaluate with this store, or choose other attacks with attacks=[...]."
            )
        if lacking:
            protocol = stored.protocol_like(choice.runs_in(runs))
            gaps += [stored.data.gap(model, choice.spec, protocol) for model in lacking]
            causes.append(_why_lacking(choice, lacking, stored))
        else:
            choices.setdefault((choice.attack.key, choice.budget), choice)
    if gaps:
        raise MissingEvidence([*causes, *_on_evading(stored)], gaps, stored.catalogue.store.location)
    return list(choices.values()), matches


def _requested(attacks: Sequence[str | Choice], stored: _Stored) -> list[Choice | Selector]:
    """Read the attacks, with one selector for each variant that must not stand in for another."""
    records = [run.attack for run in all_runs(stored.recorded)]
    split_by: Sequence[str] = ("source",)
    if not attacks:
        split_by = THREAT_SETTINGS
        attacks = sorted({record.label for record in records if record.role.is_adversarial})
    if not attacks and not all(stored.usable.values()):
        attacks = [DEFAULT_ATTACK]
    requested: list[Choice | Selector] = []
    for attack in attacks:
        if isinstance(attack, Choice):
            requested.append(attack)
            continue
        selector = Selector.parse(attack)
        matching = [record for record in records if selector.matches(record)]
        _require_success_rate(selector, matching, stored.data.domain)
        is_corruption = any(record.method.corruption for record in matching)
        requested += selector.per_variant(matching, ("name",) if is_corruption else split_by)
    return requested


def _require_success_rate(selector: Selector, matching: Sequence[AttackRecord], domain: Domain) -> None:
    roles = [record.role for record in matching]
    if not roles:
        roles = [suggested.role for suggested in domain.suggested_attacks.values() if suggested.kind == selector.name]
    if not all(role.breaks_samples for role in roles):
        raise HarnessError(
            f"{selector.name} breaks no sample, so it cannot enter R. Leave it out; it has its own table."
        )


def _require_manageable(stored: _Stored) -> None:
    """Refuse too many samples and repeats. As many repeats as a stored run has can always be compared."""
    runs = all_runs(stored.recorded)
    repeats = stored.scope.repeats
    if repeats and all(repeats > run.protocol.repeats for run in runs):
        test_size = max((run.test_size for run in runs), default=0)
        require_within_limits(sample_limit(stored.protocol_like(runs).samples, test_size), repeats)


def _protocol_seed(recorded: Runs, asked: int | None) -> tuple[int, list[int]]:
    """Return the seed and the other stored ones. The default is that of most pairs of model and attack."""
    if asked is not None:
        return asked, []
    pairs = {(run.protocol.seed, model, run.attack.key) for model, runs in recorded.items() for run in runs}
    coverage = Counter(seed for seed, _, _ in pairs)
    seed = min(coverage, key=lambda seed: (-coverage[seed], seed), default=0)
    return seed, sorted(coverage.keys() - {seed})


def _usable_runs(catalogue: Catalogue, recorded: Runs, seed: int) -> Runs:
    """The whole runs of this seed. Where the data differs between runs, that of most runs counts."""
    hashes = Counter(run.data_hash for run in all_runs(recorded))
    data_hash = max(hashes, key=lambda data_hash: hashes[data_hash], default=None)
    whole = {run.run_id for model in recorded for run in catalogue.evaluations_of(model)}
    return {
        model: [run for run in runs if run.run_id in whole and run.protocol.seed == seed and run.data_hash == data_hash]
        for model, runs in recorded.items()
    }


def _never_run(selector: Selector, runs: Sequence[Evaluation]) -> str:
    cause = f"None of these models has been evaluated with {selector.text}."
    return f"{cause} {suggest(selector.name, (run.attack.label for run in runs))}" if runs else cause


def _on_evading(stored: _Stored) -> list[str]:
    evade = stored.data.source.evade
    if not (evade or stored.views):
        return []
    others = f" Stored runs are chosen by {' or '.join(view.key for view in stored.views)}." if stored.views else ""
    return [f"That is {f'with {evade_key(evade)}' if evade else 'without evade'}.{others}"]


def _why_lacking(choice: Choice, lacking: list[StoredModel], stored: _Stored) -> str:
    cause = f"There are no outcomes of {choice.selector} for {name_list(lacking)}."
    for model in lacking:
        related = [run for run in stored.recorded[model] if run.attack.label == choice.attack.label]
        if any(run not in stored.catalogue.evaluations_of(model) for run in related):
            return f"{cause} A run of {model.name} under that attack is damaged."
        if usable := [run for run in related if run in stored.usable[model]]:
            forms = ", ".join(form.selector for form in stored_choices(usable))
            return f"{cause} What {model.name} has ({forms}) differs in budget, settings or version."
        if any(run.data.evade == stored.data.source.evade for run in related):
            return f"{cause} The runs of {model.name} used other data or another protocol.seed."
    return cause


class Judgement(typing.Protocol):
    @property
    def is_open(self) -> bool:
        """Whether more samples could still bring a verdict."""


Judged = TypeVar("Judged", bound=Judgement)
# Runs what the store lacks for this many samples.
EvidenceOf = Callable[[SampleCount], Evidence]


def settled(
    evidence_of: EvidenceOf, judge: Callable[[Evidence, SequentialTest], Judged], first: SampleCount | None
) -> Judged:
    """Attack ever more samples, and return the first judgement that is not open, or else the last.

    The sizes depend on `first` and the size of the data alone, so what the store holds cannot change them.
    """
    evidence = evidence_of(first or FIRST_SIZE)
    data_hash = evidence.first_run.data_hash
    sequential = SequentialTest.doubling(evidence.samples_wanted, evidence.first_run.test_size)
    sizes: list[SampleCount] = list(sequential.sizes)
    if evidence.evaded:
        # The last look takes in every harmless sample too.
        sizes[-1] = "all"
        if len(sizes) == 1:
            evidence = evidence_of("all")
    judgement = judge(evidence, sequential)
    for samples in sizes[1:]:
        if not judgement.is_open:
            break
        evidence = evidence_of(samples)
        if evidence.first_run.data_hash != data_hash:
            raise HarnessError("The data changed between two readings, so it cannot be settled on. Pass fixed arrays.")
        judgement = judge(evidence, sequential)
    return judgement
