"""The most queries that a job can send to a served model, known without sending any."""

import math

from harness.core.errors import HarnessError
from harness.protocol.order import most_positions, sample_limit
from harness.protocol.run import budgets_to_run, runs_once
from harness.protocol.verify import DRAWS
from harness.runner.jobs import PlannedJob

# For finding the model's inputs and outputs, its fingerprint, its accuracy and its latency.
MOST_FOR_CHECKS = 200


def most_queries(job: PlannedJob) -> float:
    """Infinite if the attack has no limit. It leaves out retries, and takes a new model not to be random."""
    request = job.request
    if request is None:
        return MOST_FOR_CHECKS
    attack, protocol = request.attack, request.protocol
    random = job.stored.behaviour.random if job.stored else job.spec.model.defence.random
    defence = job.stored.spec.defence if job.stored else job.spec.model.defence
    draws = DRAWS if random else 1
    test_size = len(request.dataset.test)
    samples = sample_limit(protocol.samples, test_size)
    positions = most_positions(samples, test_size) if attack.traits.role.breaks_samples else samples
    total = MOST_FOR_CHECKS + positions * draws
    tries = samples * (1 if runs_once(attack, random) else protocol.repeats)
    for budget in budgets_to_run(attack, [request.eps, *request.curve], stop_early=request.stop_early):
        per_try = attack.most_queries(budget, draws)
        if per_try is None:
            return math.inf
        # Behind a detector, a result is tried and then sent once more before it is verified.
        total += tries * (per_try + draws + (2 if defence.detector else 0))
    return total


def bound_text(most: float) -> str:
    if math.isinf(most):
        return "any number of queries, since the attack has no limit of its own; max_queries sets one"
    return f"at most {most:,.0f} queries"


def require_served_for_max_queries(jobs: list[PlannedJob]) -> None:
    if any(job.workspace.max_queries for job in jobs) and not any(job.is_served for job in jobs):
        raise HarnessError(
            "max_queries limits what is sent to a served model, and there is none. Leave it out; attack.queries limits "
            "a black-box attack on any model."
        )
