"""Run planned jobs, and say how each one ended."""

import logging
import time
import traceback
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from harness.core.errors import HarnessError, Incompatible, described, full_disk_explained
from harness.core.fields import Settings
from harness.core.roles import Role
from harness.protocol.probe import accuracy_text
from harness.runner.equal_terms import Attacked, adapts_to_access, put_on_equal_terms
from harness.runner.evaluate import evaluate, positions_needed, require_access, work_left
from harness.runner.job import PlannedJob
from harness.runner.models.stored import classifier_of, ensure_model, stored_model
from harness.runner.query_limits import bound_text, model_within_limit, most_queries
from harness.runner.record import Finished
from harness.runner.result_text import drop_text, result_text
from harness.stats.figures import Bounds
from harness.store.evaluations import Evaluation
from harness.store.location import without_credentials
from harness.store.models import StoredModel, model_named, model_trained_as

logger = logging.getLogger(__name__)


class JobResult(Settings):
    status: Literal["done", "to do", "reused", "skipped", "failed"]
    text: str
    evaluation: Evaluation | None = None
    # The robust accuracy under an adversarial attack, or the test accuracy where the job only stores a model.
    accuracy: Bounds | None = None
    # In a dry run: the most that the job could send to a metered model. Infinite for an attack without a limit.
    most_queries: float = 0


def sweep_label() -> str:
    """Groups the runs of one sweep in the MLflow UI."""
    return time.strftime("sweep %Y-%m-%d %H:%M:%S")


def run_job(job: PlannedJob) -> JobResult:
    if job.spec.dry_run:
        return _dry_run(job)
    with full_disk_explained():
        model, was_stored = ensure_model(job.workspace, model_within_limit(job))
        if not job.request:
            text = f"{model.name}: {accuracy_text(model.facts)}, run {model.run_id}"
            if model.spec.served:
                text += f"\n  {job.workspace.traffic.text}"
            accuracy = model.facts["test_accuracy"]
            return JobResult(status="reused" if was_stored else "done", text=text, accuracy=(accuracy, accuracy))
        finished = evaluate(job.workspace, model, job.request, job.model.user_model)
    source = job.request.dataset.source
    is_other_data = job.request.dataset.name != model.spec.dataset
    text = result_text(finished, names_data=is_other_data or bool(source.task or source.subset))
    if is_other_data and finished.evaluation.attack.role is Role.CLEAN:
        text += drop_text(finished, model)
    return JobResult(
        status="reused" if finished.reused else "done",
        text=text,
        evaluation=finished.evaluation,
        accuracy=finished.summary.robust_accuracy_bounds if job.request.attack.traits.role.is_adversarial else None,
    )


def run_in_turn(jobs: Sequence[PlannedJob], run: Callable[[PlannedJob], JobResult] = run_job) -> Iterator[JobResult]:
    """A job that fails does not stop the others. The error of a lone job is raised."""
    # Jobs that need a model which could not be made would each fail in the same way, and as slowly.
    model_errors: dict[str, Exception] = {}
    for job in jobs:
        try:
            if job.model_key in model_errors:
                raise model_errors[job.model_key]
            result = run(job)
        except Exception as error:
            if len(jobs) == 1:
                raise
            with suppress(HarnessError):
                if not job.is_identified or not model_named(job.workspace.store, job.model.name):
                    model_errors[job.model_key] = error
            result = failure_result(job.title, error)
        yield result


def run_for_comparison(
    jobs: Sequence[PlannedJob], *, common: bool, optional: Container[int] = ()
) -> dict[int, tuple[StoredModel, Finished]]:
    """Evaluations that are of use only together, so every model is checked before any is attacked.

    With `common`, they go on until the protocol's samples are ones that all the models get right. The results are
    by the jobs' positions. A job whose position is `optional` has none if it turns out to make no sense.
    """
    models = [ensure_model(job.workspace, model_within_limit(job))[0] for job in jobs]
    requests = [job.request for job in jobs if job.request]
    for model, request in zip(models, requests, strict=True):
        require_access(model, request)
    positions = 0
    workspace, dataset, protocol = jobs[0].workspace, requests[0].dataset, requests[0].protocol
    names = sorted({request.dataset.name for request in requests})
    if len(names) > 1:
        raise HarnessError(f"These models take different data ({', '.join(names)}). Pass one dataset that suits all.")
    if common and protocol.samples != "all":
        distinct = {model.hash: (model, job.model.user_model) for model, job in zip(models, jobs, strict=True)}
        classifiers = [classifier_of(workspace, model, dataset, user_model) for model, user_model in distinct.values()]
        positions = positions_needed(classifiers, dataset, protocol.samples, protocol.seed)
    results: dict[int, tuple[StoredModel, Finished]] = {}
    attacked = []
    for index, (job, model, request) in enumerate(zip(jobs, models, requests, strict=True)):
        if request.attack.traits.role.breaks_samples:
            request = replace(request, positions=positions)
        try:
            finished = evaluate(job.workspace, model, request, job.model.user_model)
        except Incompatible as error:
            if index not in optional or (job is jobs[-1] and not results):
                raise
            logger.warning(f"Skipped: {error}")
            continue
        results[index] = model, finished
        logger.info(f"[{index + 1}/{len(jobs)}] {result_text(finished)}")
        if adapts_to_access(finished.evaluation.attack):
            attacked.append(Attacked(job.with_request(request), model, finished.evaluation))
    for line in put_on_equal_terms(attacked):
        logger.info(line)
    return results


def failure_result(title: str, error: Exception) -> JobResult:
    """For a job whose error must not stop the others."""
    if isinstance(error, Incompatible):
        return JobResult(status="skipped", text=str(error))
    if isinstance(error, HarnessError):
        return JobResult(status="failed", text=f"{title}: {error}")
    logger.error(without_credentials("".join(traceback.format_exception(error))))
    return JobResult(status="failed", text=f"{title}: {without_credentials(described(error))}")


def _dry_run(job: PlannedJob) -> JobResult:
    work = _work_left(job)
    if not work and job.is_served:
        most = most_queries(job)
        text = f"{job.title}: stored; checking that it is still served would send {bound_text(most)}"
        return JobResult(status="reused", text=text, most_queries=most)
    if not work:
        return JobResult(status="reused", text=f"{job.title}: stored")
    most = most_queries(job) if job.is_metered else 0
    sending = f", and send {bound_text(most)}" if most else ""
    return JobResult(status="to do", text=f"{job.title}: would {work}{sending}", most_queries=most)


def _work_left(job: PlannedJob) -> str | None:
    if job.is_served and not job.stored:
        # Only its answers could tell whether it is stored.
        return "check the model, compute what the store lacks" if job.request else "check the model"
    if model := stored_model(job.workspace, job.model):
        missing = work_left(job.workspace, model, job.request) if job.request else None
        return f"compute {missing}" if missing else None
    if job.model.user_model:
        first = "check and store the model"
    elif twin := model_trained_as(job.workspace.store, job.model.spec):
        first = f"copy the weights of {twin.name}"
    else:
        first = "train the model"
    return f"{first}, then compute all of it" if job.request else first
