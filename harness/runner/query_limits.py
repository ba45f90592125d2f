"""The most queries that a job can send to a served model or a function, known without sending any."""

import math
from collections.abc import Sequence

from harness.core.errors import HarnessError
from harness.core.roles import Role
from harness.domains.registry import domain_on
from harness.models.served.chat_tokens import tokens_per_query
from harness.models.served.traffic import ASK_FOR_LESS, DEFAULT_MAX_QUERIES
from harness.protocol.false_positives import measured_ids, threshold_ids
from harness.protocol.order import most_positions, sample_limit
from harness.protocol.run import budgets_to_run, runs_once
from harness.protocol.verify import DRAWS
from harness.runner.evaluate import work_left
from harness.runner.job import PlannedJob
from harness.runner.metering import MOST_EXCHANGES
from harness.runner.models.served import has_gaps, requests_to_identify
from harness.runner.models.stored import RequestedModel
from harness.runner.models.thresholds import flagging
from harness.runner.request import Request

# For finding the model's inputs and outputs, its fingerprint, its accuracy and its latency.
MOST_FOR_CHECKS = 200


def most_queries(job: PlannedJob) -> float:
    """Return the job's bound, which is infinite if the attack has no limit.

    It leaves out retries, and takes a new model not to be random.
    """
    request, stored, workspace = job.request, job.source.stored, job.workspace
    attacks = request and not (stored and work_left(job.on(stored)) is None)
    total = MOST_FOR_CHECKS + (_most_for_attack(job, request) if request and attacks else 0)
    if not stored and (rate := job.source.settings.false_positive_rate):
        # The model is checked once more at the chosen threshold.
        choosing = threshold_ids(flagging(job.dataset, job.source.settings.flagged_classes).test, rate)
        total += 2 * len(choosing) * (DRAWS if _is_random(job) else 1) + MOST_FOR_CHECKS
    if not (server := job.source.server):
        # A function is also run to identify it.
        return total + MOST_FOR_CHECKS
    # The run's fingerprint is taken, and sent again at its end.
    total += 2 * MOST_EXCHANGES if attacks else 0
    # A session identifies each model once, so the first job that asks is charged with that.
    if workspace.session.servers.first_specs.once((workspace.store, server), lambda: job.spec) is job.spec:
        total += requests_to_identify(workspace.store, server[0].on(job.dataset), server[1])
    # At worst, each row with a gap is sent with a complete one.
    return 2 * total if _may_send_gaps(job) else total


def most_borrowed(jobs: Sequence[PlannedJob]) -> int:
    """Return the bound for other models' examples. Each model may also lend those that were found at equal access."""
    borrowers = [job for job in jobs if job.request and job.request.attack.lends_examples]
    others = len({job.model_key for job in borrowers}) - 1
    total = 0
    for job in borrowers:
        assert job.request is not None
        if others and job.is_metered:
            samples = sample_limit(job.request.protocol.samples, job.request.dataset.test.attackable)
            total += samples * len(job.request.budgets) * (2 * others + 1) * (DRAWS if _is_random(job) else 1)
    return total


def query_tokens(job: PlannedJob) -> float:
    """Return about how many tokens one query of the job takes, which is 0 unless its model is a chat model."""
    server = job.source.server
    return tokens_per_query(server[0].on(job.dataset), job.dataset.test) if server and server[0].is_chat else 0


def bound_text(most: float) -> str:
    if math.isinf(most):
        return "any number of queries, since the attack has no limit of its own; max_queries sets one"
    return f"at most {most:,.0f} queries"


def tokens_text(tokens: float) -> str:
    return f", with up to about {float(f'{tokens:.2g}'):,.0f} tokens" if tokens else ""


def require_within_default_limit(jobs: Sequence[PlannedJob]) -> None:
    """A user who sets no `max_queries` has not agreed to a large bill, nor to pay for a job that stops halfway.

    Work in steps goes on until the limit stops it.
    """
    limited = [job for job in jobs if not (job.workspace.max_queries or job.spec.dry_run) and job.is_metered]
    if not limited or limited[0].workspace.session.in_steps:
        return
    most = sum(map(most_queries, limited)) + most_borrowed(jobs) + limited[0].workspace.traffic.queries
    model = "a served model" if limited[0].source.server else "a function that uses the network"
    if math.isinf(most):
        raise HarnessError(
            f"The attack has no limit of its own on the queries that it sends to {model}. Set max_queries to the most "
            "that you allow."
        )
    if most > DEFAULT_MAX_QUERIES:
        raise HarnessError(
            f"This could send {most:,.0f} queries to {model}, and the default limit is {DEFAULT_MAX_QUERIES:,}. "
            f"To allow them, add max_queries={most:.0f}; or {ASK_FOR_LESS}."
        )


def model_within_limit(job: PlannedJob) -> RequestedModel:
    """Identify the job's model. That calls a function, and only then can its job be held to the default limit."""
    model = job.model
    if not job.source.server:
        require_within_default_limit([job])
    return model


def require_use_for_max_queries(jobs: list[PlannedJob]) -> None:
    if any(job.workspace.max_queries for job in jobs) and not any(job.is_metered for job in jobs):
        raise HarnessError(
            "max_queries limits what is sent to a served model or a function, and there is none. Leave it out; "
            "attack.queries limits a black-box attack on any model."
        )


def _most_for_attack(job: PlannedJob, request: Request) -> float:
    attack, protocol = request.attack, request.protocol
    random, stored = _is_random(job), job.source.stored
    defence = stored.spec.defence if stored else job.spec.model.defence
    draws = DRAWS if random else 1
    test_size = request.dataset.test.attackable
    samples = sample_limit(protocol.samples, test_size)
    positions = most_positions(samples, test_size) if attack.traits.role.breaks_samples else samples
    total = positions * draws
    if request.dataset.test.evasion:
        total += len(measured_ids(request.dataset.test, protocol, metered=True)) * draws
    tries = samples * (1 if runs_once(attack, random) else protocol.repeats)
    for budget in budgets_to_run(attack, [request.eps, *request.curve], stop_early=request.stop_early):
        per_try = attack.most_queries(budget, draws)
        if per_try is None:
            return math.inf
        # Behind a detector, a result is tried and then sent once more before it is verified.
        total += tries * (per_try + draws + (2 if defence.detector else 0))
    return total


def _is_random(job: PlannedJob) -> bool:
    stored = job.source.stored
    return stored.behaviour.random if stored else job.spec.model.defence.random


def _may_send_gaps(job: PlannedJob) -> bool:
    dataset = job.request.dataset if job.request else job.dataset
    is_corruption = job.request is not None and job.request.attack.traits.role is Role.CORRUPTION
    return has_gaps(dataset) or (is_corruption and domain_on(dataset).adapter.with_and_without_gaps() is not None)
