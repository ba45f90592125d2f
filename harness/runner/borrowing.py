"""Each model of a group meets the examples that were found on the others. What breaks it is stored as one more run."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from harness.core.behaviour import least_of_unequal
from harness.core.examples import Example
from harness.core.outcomes import Outcomes
from harness.domains.registry import domain_on
from harness.protocol.borrowed import meet_examples, unbroken
from harness.protocol.order import sample_limit
from harness.runner.jobs import PlannedJob
from harness.runner.metering import is_metered
from harness.runner.models import classifier_of
from harness.runner.recovery import found_again
from harness.runner.request import Request
from harness.runner.workspace import versions
from harness.stats.figures import bounds_text
from harness.stats.summary import run_metrics, summarise
from harness.store.evaluations import (
    SAMPLES_FILE,
    Evaluation,
    find_evaluations,
    load_examples,
    load_outcomes,
    save_evaluation,
    usable,
)
from harness.store.models import StoredModel


@dataclass(frozen=True, eq=False)
class Attacked:
    """A job that has ended, with its model and its run."""

    job: PlannedJob
    model: StoredModel
    run: Evaluation

    @classmethod
    def in_longest(cls, job: PlannedJob, model: StoredModel, runs: Sequence[Evaluation]) -> Self:
        """For a job that these runs of its attack have answered already."""
        assert job.request is not None
        answers = [run for run in runs if run.answers(job.request.eps)]
        return cls(job, model, max(answers, key=lambda run: (run.positions, run.protocol.repeats)))

    @property
    def request(self) -> Request:
        assert self.job.request is not None
        return self.job.request

    @cached_property
    def outcomes(self) -> Outcomes:
        return load_outcomes(self.job.workspace.store, [self.run])

    @cached_property
    def unbroken_ids(self) -> set[int]:
        is_unbroken = unbroken(self.outcomes, self.request.eps, self.run.protocol.repeats)
        return set(self.outcomes.samples["id"][is_unbroken].tolist())

    @cached_property
    def broken_ids(self) -> set[int]:
        return set(self.outcomes.samples["id"][self.outcomes.correct].tolist()) - self.unbroken_ids


def borrow(borrowers: Sequence[Attacked], lenders: Sequence[Attacked]) -> Iterator[str]:
    """For runs of one attack, budget and data. Yields a line for each model that has lost samples in this way."""
    lent: dict[Attacked, list[Example]] = {}
    for borrower in borrowers:
        store, eps = borrower.job.workspace.store, borrower.request.eps
        earlier = [run for run in find_evaluations(store, units_key=borrower.run.units_key) if run.eps == eps]
        met = usable(store, [run for run in earlier if run.lenders])
        offers = {lender: len(lender.broken_ids & borrower.unbroken_ids) for lender in lenders}
        new = [
            lender
            for lender, count in offers.items()
            if count > max((run.lenders.get(lender.run.units_key, 0) for run in met), default=0)
        ]
        outcomes = load_outcomes(store, [borrower.run, *met])
        if new:
            store.require_writable("Copy it to fill it, or leave fill out.")
            lent |= {lender: _examples_of(lender, borrowers) for lender in new if lender not in lent}
            counts = {lender.run.units_key: offers[lender] for lender in new}
            outcomes = _meet(borrower, outcomes, [lent[lender] for lender in new], counts)
        if line := _loss_text(borrower, outcomes):
            yield line


def _examples_of(lender: Attacked, borrowers: Sequence[Attacked]) -> list[Example]:
    """Of large images the store keeps only some. The rest are found again for a model that shows less."""
    workspace, request = lender.job.workspace, lender.request
    wanted = lender.broken_ids & set().union(*(borrower.unbroken_ids for borrower in borrowers))
    stored = load_examples(workspace.store, lender.run.run_id)
    examples = [example for example in stored if example.budget == request.eps and example.sample_id in wanted]
    missing = sorted(wanted - {example.sample_id for example in examples})
    least = least_of_unequal(each.run.attack.access for each in (lender, *borrowers))
    if missing and least not in (None, lender.run.attack.access) and not is_metered(workspace, lender.model):
        own = lender.job.model.own
        examples += found_again(workspace, lender.model, request, own, lender.outcomes, missing).examples
    return examples


def _meet(borrower: Attacked, known: Outcomes, lent: Sequence[Sequence[Example]], counts: dict[str, int]) -> Outcomes:
    """Returns all the model's outcomes."""
    workspace, request, run, model = borrower.job.workspace, borrower.request, borrower.run, borrower.model
    store, dataset = workspace.store, request.dataset
    started = time.time()
    classifier = classifier_of(workspace, model, dataset, borrower.job.model.own)
    own = known.cropped(run.positions, run.protocol.repeats, [request.eps])
    result = meet_examples(
        domain_on(dataset), classifier, request.attack, dataset.test, run.protocol, request.eps, own=own, lent=lent
    )
    outcomes = own.updated(result.outcomes)
    samples = sample_limit(run.protocol.samples, run.test_size)
    changes = {"lenders": counts, "eps": request.eps, "curve": (), "stored_budgets": (), "measures": {}}
    save_evaluation(
        store,
        run.model_copy(update=changes | {"eps_is_default": request.eps_is_default}),
        outcomes=result.outcomes,
        examples=result.examples,
        files={SAMPLES_FILE: store.read(run.run_id, SAMPLES_FILE)} if run.describes_samples else {},
        tags={**model.tags, "sweep": workspace.sweep, "harness.model_run": model.run_id},
        params={**model.spec.flat(), **versions(model.spec.framework), "units_computed": str(result.units_computed)},
        metrics=run_metrics(outcomes, run.attack.role, request.eps, (), samples, run.protocol.repeats),
        started=started,
    )
    return outcomes


def _loss_text(borrower: Attacked, outcomes: Outcomes) -> str | None:
    run, eps = borrower.run, borrower.request.eps
    samples = sample_limit(run.protocol.samples, run.test_size)
    before, after = (
        summarise(each, eps, samples, run.protocol.repeats).robust_accuracy_bounds
        for each in (borrower.outcomes, outcomes)
    )
    if before == after:
        return None
    return (
        f"{borrower.model.name} {run.title}: examples that were found on another model lower its robust accuracy "
        f"to {bounds_text(*after)}. It was {bounds_text(*before)}"
    )
