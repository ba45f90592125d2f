"""What makes unlike models comparable: the same attack at equal access, and each other's examples."""

import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from typing import Self

from harness.core.behaviour import least_of_unequal
from harness.core.budgets import format_budget
from harness.core.errors import full_disk_explained
from harness.core.examples import Example
from harness.core.outcomes import Outcomes
from harness.domains.registry import domain_on
from harness.protocol.borrowed import meet_examples, unbroken
from harness.protocol.order import sample_limit
from harness.runner.evaluate import evaluate, work_left
from harness.runner.examples import found_again
from harness.runner.job import PlannedJob
from harness.runner.metering import is_metered
from harness.runner.models.stored import classifier_of
from harness.runner.query_limits import require_within_default_limit
from harness.runner.request import Request
from harness.runner.result_text import result_text
from harness.runner.workspace import versions
from harness.stats.estimates import bounds_text
from harness.stats.summary import run_metrics, summarise
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import (
    SAMPLES_FILE,
    Evaluation,
    find_evaluations,
    load_examples,
    load_outcomes,
    save_evaluation,
    usable,
)
from harness.store.records.models import StoredModel


@dataclass(frozen=True, eq=False)
class Attacked:
    """A job that has ended, with its model and its run."""

    job: PlannedJob
    model: StoredModel
    run: Evaluation

    @classmethod
    def in_longest(cls, job: PlannedJob, model: StoredModel, runs: Sequence[Evaluation]) -> Self:
        """Pair a job with the longest of these runs of its attack, which have answered it already."""
        assert job.request is not None
        answers = [run for run in runs if all(map(run.answers, job.request.budgets))]
        return cls(job, model, max(answers, key=lambda run: (run.positions, run.protocol.repeats)))

    @property
    def request(self) -> Request:
        assert self.job.request is not None
        return self.job.request

    @cached_property
    def outcomes(self) -> Outcomes:
        return load_outcomes(self.job.workspace.store, [self.run])

    def unbroken_ids(self, budget: float) -> set[int]:
        return set(self.outcomes.samples["id"][unbroken(self.outcomes, budget, self.run.protocol.repeats)].tolist())

    def broken_ids(self, budget: float) -> set[int]:
        return set(self.outcomes.samples["id"][self.outcomes.correct].tolist()) - self.unbroken_ids(budget)


def _borrow(borrowers: Sequence[Attacked], lenders: Sequence[Attacked]) -> Iterator[str]:
    """Put the lenders' examples to each borrower, and yield a line for each figure that this has lowered."""
    examples_of = cache(partial(_examples_of, borrowers))
    for borrower in borrowers:
        store, request = borrower.job.workspace.store, borrower.request
        budgets = request.budgets
        earlier = find_evaluations(store, units_key=borrower.run.units_key)
        met = usable(store, [run for run in earlier if run.lenders and run.eps == request.eps])
        offers = {
            lender: sum(len(lender.broken_ids(budget) & borrower.unbroken_ids(budget)) for budget in budgets)
            for lender in lenders
        }
        alike = [run for run in met if run.curve == request.curve]
        new = [
            lender
            for lender, count in offers.items()
            if count > max((run.lenders.get(lender.run.units_key, 0) for run in alike), default=0)
        ]
        outcomes = load_outcomes(store, [borrower.run, *met])
        if new:
            store.require_writable("Copy it to fill it, or leave fill out.")
            lent = {budget: [examples_of(lender, budget) for lender in new] for budget in budgets}
            outcomes = _meet(borrower, outcomes, lent, {lender.run.units_key: offers[lender] for lender in new})
        yield from filter(None, (_loss_text(borrower, outcomes, budget) for budget in budgets))


def _examples_of(borrowers: Sequence[Attacked], lender: Attacked, budget: float) -> list[Example]:
    """Return a lender's examples. Those that the store had no room for are found again for a model that shows less."""
    workspace = lender.job.workspace
    wanted = lender.broken_ids(budget) & set().union(*(borrower.unbroken_ids(budget) for borrower in borrowers))
    stored = load_examples(workspace.store, lender.run.run_id)
    examples = [example for example in stored if example.budget == budget and example.sample_id in wanted]
    missing = sorted(wanted - {example.sample_id for example in examples})
    least = least_of_unequal(each.run.attack.access for each in (lender, *borrowers))
    if missing and least not in (None, lender.run.attack.access) and not is_metered(workspace, lender.model):
        case = lender.job.with_request(replace(lender.request, eps=budget)).on(lender.model)
        examples += found_again(case, lender.outcomes, missing).examples
    return examples


def _meet(
    borrower: Attacked, known: Outcomes, lent: Mapping[float, Sequence[Sequence[Example]]], counts: dict[str, int]
) -> Outcomes:
    """Try each lender's examples at each budget, store the successes, and return all the model's outcomes."""
    workspace, request, run, model = borrower.job.workspace, borrower.request, borrower.run, borrower.model
    store, dataset = workspace.store, request.dataset
    started = time.time()
    classifier = classifier_of(workspace, model, dataset, borrower.job.model.user_model)
    so_far = known.cropped(run.positions, run.protocol.repeats, lent)
    meet = partial(
        meet_examples, domain_on(dataset), classifier, request.attack, dataset.test, run.protocol, own=so_far
    )
    results = [meet(budget, lent=examples) for budget, examples in lent.items()]
    successes = reduce(Outcomes.updated, (result.outcomes for result in results))
    outcomes = so_far.updated(successes)
    samples = sample_limit(run.protocol.samples, run.test_size)
    changes = {"lenders": counts, "eps": request.eps, "curve": request.curve, "stored_budgets": (), "measures": {}}
    units = sum(result.units_computed for result in results)
    save_evaluation(
        store,
        run.model_copy(update=changes | {"eps_is_default": request.eps_is_default}),
        outcomes=successes,
        examples=[example for result in results for example in result.examples],
        files={SAMPLES_FILE: store.read(run.run_id, SAMPLES_FILE)} if run.describes_samples else {},
        tags={**model.tags, "sweep": workspace.sweep, "harness.model_run": model.run_id},
        params={**model.spec.flat(), **versions(model.spec.framework), "units_computed": str(units)},
        metrics=run_metrics(outcomes, run.attack.role, request.eps, request.curve, samples, run.protocol.repeats),
        started=started,
    )
    return outcomes


def _loss_text(borrower: Attacked, outcomes: Outcomes, budget: float) -> str | None:
    run = borrower.run
    samples = sample_limit(run.protocol.samples, run.test_size)
    before, after = (
        summarise(each, budget, samples, run.protocol.repeats).robust_accuracy_bounds
        for each in (borrower.outcomes, outcomes)
    )
    if before == after:
        return None
    return (
        f"{borrower.model.name} {run.attack.full_label}@{format_budget(budget)}: examples that were found on another "
        f"model lower its {run.words.robust} to {bounds_text(*after)}. It was {bounds_text(*before)}"
    )


def adapts_to_access(attack: AttackRecord) -> bool:
    """Whether it uses what a model shows, up to its setting `access`. Only such an attack is of concern here."""
    return not attack.is_users and attack.role.is_adversarial and attack.settings.get("access") is not None


def put_on_equal_terms(attacked: Iterable[Attacked]) -> Iterator[str]:
    """Take both steps for the models that met one attack on the same samples, and yield a line for each result."""
    groups: dict[Hashable, dict[str, Attacked]] = {}
    for each in attacked:
        run, request = each.run, each.request
        if request.budgets:
            key = (
                id(each.job.workspace.store),
                run.data_hash,
                run.attack.key,
                request.eps,
                request.curve,
                request.protocol,
            )
            groups.setdefault(key, {})[run.model_hash] = each
    with full_disk_explained():
        for group in groups.values():
            yield from _on_equal_terms(list(group.values()))


def _on_equal_terms(group: list[Attacked]) -> Iterator[str]:
    lenders = list(group)
    least = least_of_unequal(each.run.attack.access for each in group)
    for each in group:
        if least in (None, each.run.attack.access):
            continue
        request = replace(each.request, attack=each.request.attack.model_copy(update={"access": least}))
        job = each.job.with_request(request)
        case = job.on(each.model)
        if not work_left(case):
            runs = find_evaluations(job.workspace.store, units_key=case.key)
            lenders.append(Attacked.in_longest(job, each.model, usable(job.workspace.store, runs)))
            continue
        job.workspace.store.require_writable("Copy it to fill it, or leave fill out.")
        require_within_default_limit([job])
        finished = evaluate(case)
        lenders.append(Attacked(job, each.model, finished.evaluation))
        yield f"At equal access: {result_text(finished)}"
    if len(group) > 1 and group[0].request.attack.lends_examples:
        yield from _borrow(group, lenders)
