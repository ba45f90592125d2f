"""The one route from specs to results. Every command and every public function runs its jobs through `run_specs`."""

import logging
import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from harness.attacks.probe import accuracy_text
from harness.core.errors import HarnessError, Incompatible, described, full_disk_explained
from harness.core.names import whole_name
from harness.core.roles import Role
from harness.models.glance import NeedsFullChecks
from harness.runner.brief_checks import is_one_step
from harness.runner.curves import log_step
from harness.runner.equal_terms import Attacked, adapts_to_access, put_on_equal_terms
from harness.runner.evaluate import evaluate, positions_needed, require_access, work_left
from harness.runner.examples import ExampleSpool
from harness.runner.job import PlannedJob
from harness.runner.models.stored import classifier_of, ensure_model, stored_model, whole_model
from harness.runner.models.user import checked_in_full
from harness.runner.plan import Plan, Purpose, Specs, only_reading, plan
from harness.runner.query_limits import bound_text, model_within_limit, most_queries, query_tokens, tokens_text
from harness.runner.record import Finished
from harness.runner.request import Case
from harness.runner.result_text import drop_text, result_notes, result_text, success_lines
from harness.runner.session import sweep_label
from harness.stats.estimates import Bounds
from harness.store.location import without_credentials
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel, model_named, model_trained_as

logger = logging.getLogger(__name__)

STATUS_PREFIXES = {"skipped": "Skipped: ", "failed": "Failed: "}


@dataclass(frozen=True)
class JobResult:
    status: Literal["done", "to do", "reused", "skipped", "failed"]
    text: str
    model: StoredModel | None = None
    evaluation: Evaluation | None = None
    # The robust accuracy under an adversarial attack, or the test accuracy where the job only stores a model.
    accuracy: Bounds | None = None
    # In a dry run: the most that the job could send to a metered model. Infinite for an attack without a limit.
    most_queries: float = 0
    # About how many tokens those take, for a chat model.
    most_tokens: float = 0
    # Where the spec keeps its examples.
    kept: tuple[Finished, ExampleSpool] | None = None
    # A command says each note once, after all its jobs. Only a lone job has room for the details.
    notes: Sequence[str] = ()
    details: Sequence[str] = ()

    @property
    def line(self) -> str:
        return STATUS_PREFIXES.get(self.status, "") + self.text


Ended = list[tuple[PlannedJob, JobResult]]
CheckModels = Callable[[Sequence[StoredModel]], None]


@dataclass(frozen=True)
class Launcher:
    # Yields each job's index and result, as they come.
    run: Callable[[Sequence[PlannedJob]], Iterable[tuple[int, JobResult]]]
    place: Literal["this process", "this machine", "cluster"]


class Progress:
    """The listener of a run. This one logs a line for each result."""

    def __init__(self) -> None:
        self.plan = Plan([], [])
        self.results: dict[int, JobResult] = {}

    def say(self, line: str, level: int = logging.INFO) -> None:
        logger.log(level, line)

    def planned(self, planned: Plan) -> None:
        self.plan = planned
        for reason in dict.fromkeys(planned.skipped):
            self.say(JobResult("skipped", reason).line, logging.WARNING)

    def ended(self, index: int, result: JobResult) -> None:
        self.results[index] = result
        count = len(self.plan.jobs)
        text = (
            f"[{len(self.results)}/{count}] {result.line}" if count > 1 else "\n  ".join([result.line, *result.details])
        )
        self.say(text, logging.WARNING if result.status in STATUS_PREFIXES else logging.INFO)


def run_specs(
    specs: Specs,
    purpose: Purpose = "sweep",
    *,
    common: bool = False,
    check_models: CheckModels | None = None,
    launcher: Launcher | None = None,
    progress: Progress | None = None,
) -> Ended:
    """Plan, check and run the specs, then put unlike models on equal terms.

    Args:
        specs: What to run, each with where it runs.
        purpose: In a sweep, a job that fails does not stop the others. Otherwise its error is raised, and every model
            is checked before any is attacked.
        common: Go on until the protocol's samples are ones that all the models get right.
        check_models: Gets each job's stored model before any is attacked, and may refuse them.
        launcher: Runs the jobs. The default runs them here, in turn.
        progress: Hears of the plan and of each result.
    """
    progress = progress or Progress()
    place = launcher.place if launcher else "this process"
    planned = plan(specs, purpose, runs_here=place == "this process")
    progress.planned(planned)
    jobs = planned.jobs
    session = jobs[0].workspace.session
    if len(jobs) > 1:
        session.sweep = session.sweep or sweep_label()
    session.checks_briefly = purpose == "sweep" and len(jobs) == 1 and is_one_step(jobs[0].request)
    if purpose != "sweep":
        jobs = _lined_up(jobs, check_models, common=common)
    if jobs[0].spec.dry_run:
        results = _dry_run(jobs)
    else:
        results = launcher.run(jobs) if launcher else run_in_turn(jobs, together=purpose != "sweep")
    for index, result in results:
        progress.ended(index, result)
    ended = [(job, progress.results[index]) for index, job in enumerate(jobs)]
    if all(result.status == "skipped" for _, result in ended):
        raise HarnessError("\n".join(dict.fromkeys(result.text for _, result in ended)))
    # A cluster's login node is no place for attacks. Filling takes this step later, and for all its models.
    if len(jobs) > 1 and place != "cluster" and purpose != "filling":
        for line in put_on_equal_terms(_adaptive_attacks(ended)):
            progress.say(line)
    return ended


def cases_of(specs: Specs, purpose: Purpose = "comparison") -> list[Case]:
    """Plan the specs of a comparison and store their models, without attacking any."""
    jobs = _lined_up(plan(specs, purpose).jobs, None, common=False)
    return [job.on(_checked_model(job)[0]) for job in jobs]


def run_job(job: PlannedJob) -> JobResult:
    try:
        with suppress(NeedsFullChecks):
            return _result_of(job)
    finally:
        job.workspace.session.checks_briefly = False
    return _result_of(job)


def _checked_model(job: PlannedJob) -> tuple[StoredModel, bool]:
    """Return the stored model, with the checks that the job needs, and whether the store had it already."""
    workspace, requested = job.workspace, model_within_limit(job)
    model, was_stored = ensure_model(workspace, requested)
    if job.request and job.request.force:
        model = whole_model(workspace, model, requested.user_model)
    # Data without the model's classes cannot show whether its gradient is true. Loading it still finds randomness.
    if workspace.session.checks_briefly or (job.request and not job.request.attack.traits.role.has_labels):
        return model, was_stored
    return checked_in_full(workspace, model, requested.dataset, requested.user_model), was_stored


def _result_of(job: PlannedJob) -> JobResult:
    workspace, request = job.workspace, job.request
    with full_disk_explained():
        model, was_stored = _checked_model(job)
        if not request:
            text = f"{model.name}: {accuracy_text(model.facts)}, run {model.run_id}"
            if job.source.server:
                text += f"\n  {workspace.traffic.text}"
            accuracy = model.facts["test_accuracy"]
            return JobResult("reused" if was_stored else "done", text, model, accuracy=(accuracy, accuracy))
        spool = ExampleSpool(request) if job.spec.keeps_examples else None
        finished = evaluate(job.on(model), spool.add if spool else None)
        if job.spec.model.step is not None:
            log_step(workspace.store, job.spec.model, finished)
    data, role = request.dataset.source, request.attack.traits.role
    is_other_data = request.whole.name != model.spec.dataset or bool(data.corruption)
    text = result_text(finished, names_data=is_other_data or data.is_part)
    if is_other_data and role is Role.CLEAN and not data.evade:
        text += drop_text(finished, model)
    return JobResult(
        status="reused" if finished.reused else "done",
        text=text,
        model=model,
        evaluation=finished.evaluation,
        accuracy=finished.summary.robust_accuracy_bounds if role.is_adversarial else None,
        kept=(finished, spool) if spool else None,
        notes=result_notes(finished),
        details=success_lines(finished),
    )


def run_in_turn(
    jobs: Sequence[PlannedJob], run: Callable[[PlannedJob], JobResult] = run_job, *, together: bool = False
) -> Iterator[tuple[int, JobResult]]:
    """Yield each job's index and result. An error is raised only for a lone job, or one that the others need."""
    # Jobs that need a model which could not be made would each fail in the same way, and as slowly.
    model_errors: dict[str, Exception] = {}
    for index, job in enumerate(jobs):
        try:
            if job.model_key in model_errors:
                raise model_errors[job.model_key]
            result = run(job)
        except Exception as error:
            if len(jobs) == 1 or (together and not (isinstance(error, Incompatible) and _is_optional(job))):
                raise
            with suppress(HarnessError):
                if not job.is_identified or not model_named(job.workspace.store, job.model.name):
                    model_errors[job.model_key] = error
            result = failure_result(job.title, error)
        yield index, result


def failure_result(title: str, error: Exception) -> JobResult:
    """Return the result of a job whose error must not stop the others."""
    if isinstance(error, Incompatible):
        return JobResult("skipped", str(error))
    if isinstance(error, HarnessError):
        return JobResult("failed", f"{title}: {error}")
    logger.error(without_credentials("".join(traceback.format_exception(error))))
    return JobResult("failed", f"{title}: {without_credentials(described(error))}")


def _is_optional(job: PlannedJob) -> bool:
    """Whether the job is a corruption that the user asked for only as one of all the kinds."""
    return job.is_one_of_several and job.request is not None and job.request.attack.traits.role is Role.CORRUPTION


def _lined_up(jobs: Sequence[PlannedJob], check_models: CheckModels | None, *, common: bool) -> list[PlannedJob]:
    """Store every model, so that a refusal comes before any attack, and return the jobs on the samples they need."""
    with full_disk_explained():
        models = [_checked_model(job)[0] for job in jobs]
    if check_models:
        check_models(models)
    requests = [job.request for job in jobs if job.request]
    for model, request in zip(models, requests, strict=True):
        require_access(model, request)
    names = sorted({request.dataset.name for request in requests})
    if len(names) > 1 and len(set(map(whole_name, names))) == 1:
        raise HarnessError(
            "model.false_positive_rate is that of one class. To judge all the models by it, add evade=CLASS."
        )
    if len(names) > 1:
        raise HarnessError(f"These models take different data ({', '.join(names)}). Pass one dataset that suits all.")
    dataset, protocol = requests[0].dataset, requests[0].protocol
    if not common or protocol.samples == "all" or dataset.test.evasion:
        return list(jobs)
    distinct = {model.hash: (job, model) for job, model in zip(jobs, models, strict=True)}.values()
    classifiers = [classifier_of(job.workspace, model, dataset, job.model.user_model) for job, model in distinct]
    positions = positions_needed(classifiers, dataset, protocol.samples, protocol.seed)
    return [
        job.with_request(replace(request, positions=positions)) if request.attack.traits.role.breaks_samples else job
        for job, request in zip(jobs, requests, strict=True)
    ]


def _adaptive_attacks(ended: Ended) -> Iterator[Attacked]:
    for job, result in ended:
        if result.model and result.evaluation and adapts_to_access(result.evaluation.attack):
            yield Attacked(job, result.model, result.evaluation)


def _dry_run(jobs: Sequence[PlannedJob]) -> Iterable[tuple[int, JobResult]]:
    with only_reading(jobs):
        yield from run_in_turn(jobs, _what_would_run)


def _what_would_run(job: PlannedJob) -> JobResult:
    work = _work_left(job)
    if not (work or job.source.server):
        return JobResult("reused", f"{job.title}: stored")
    most = most_queries(job) if job.is_metered else 0
    tokens = most * query_tokens(job) if math.isfinite(most) else 0
    bound = bound_text(most) + (f" in as many requests{tokens_text(tokens)}" if tokens else "")
    if not work:
        text = f"{job.title}: stored; checking that it is still served would send {bound}"
        return JobResult("reused", text, most_queries=most, most_tokens=tokens)
    sending = f", and send {bound}" if most else ""
    return JobResult("to do", f"{job.title}: would {work}{sending}", most_queries=most, most_tokens=tokens)


def _work_left(job: PlannedJob) -> str | None:
    if job.source.server and not job.source.stored:
        # Only its answers could tell whether it is stored.
        return "check the model, compute what the store lacks" if job.request else "check the model"
    if model := stored_model(job.workspace, job.model):
        missing = work_left(job.on(model)) if job.request else None
        return f"compute {missing}" if missing else None
    if job.source.is_users:
        first = "check and store the model"
    elif twin := model_trained_as(job.workspace.store, job.model.spec):
        first = f"copy the weights of {twin.name}"
    else:
        first = "train the model"
    return f"{first}, then compute all of it" if job.request else first
