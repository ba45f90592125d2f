"""Plan a batch of composed jobs, run it, and say how it went. A job that fails does not stop the others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from harness.analysis.gaps import filling_commands
from harness.api.masking import warnings_about
from harness.cli.configs import Job
from harness.cli.hooks import Hooks
from harness.cli.launching import LOCAL_LAUNCHERS, launched
from harness.cli.specs import TRAINING_KEYS, spec_of
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.report.text import warning_text
from harness.runner.equal_terms import Attacked, adapts_to_access, put_on_equal_terms
from harness.runner.job import PlannedJob
from harness.runner.plan import check, only_reading, plan, require_one_norm
from harness.runner.query_limits import bound_text, most_borrowed, require_served_for_max_queries
from harness.runner.run import JobResult, run_in_turn, run_job, sweep_label
from harness.runner.workspace import Opened, Workspace, WorkspaceSettings
from harness.store.evaluations import Evaluation
from harness.store.models import model_named

MOST_FAILURES_REPEATED = 10
STATUS_PREFIXES = {"skipped": "Skipped: ", "failed": "Failed: "}


@dataclass(frozen=True)
class Batch:
    jobs: list[PlannedJob]
    # For each of those, the composed job that it came from.
    composed: list[Job]
    # Why, for each job that makes no sense.
    skipped: list[str]


def run_sweep(sweep: Sequence[Job], hooks: Hooks) -> None:
    batch = plan_sweep(sweep, runs_here=not hooks.settings.launcher)
    if len(batch.jobs) > 1:
        batch = in_sweep(batch, sweep_label())
    jobs = batch.jobs
    for reason in dict.fromkeys(batch.skipped):
        show(f"Skipped: {reason}")
    results: dict[int, JobResult] = {}
    try:
        for index, result in results_of(batch, hooks):
            results[index] = result
            counter = f"[{len(results)}/{len(jobs)}] " if len(jobs) > 1 else ""
            show(counter + result_line(result))
        ended = [(jobs[index], results[index]) for index in sorted(results)]
        # A cluster's login node is no place for attacks. There, fill=true does this later.
        if hooks.settings.launcher in (None, *LOCAL_LAUNCHERS):
            for line in put_on_equal_terms(_attacked(ended)):
                show(line)
        print_masking_warnings(ended)
    finally:
        if len(jobs) + len(batch.skipped) > 1:
            show(_tally(jobs, list(results.values()), len(batch.skipped)))
    _raise_for_failures(list(results.values()))


def plan_sweep(sweep: Sequence[Job], *, runs_here: bool = True, opened: Opened | None = None) -> Batch:
    """The checked jobs. Those that differ only in keys without effect, such as a user's model's seed, are one.

    Jobs that run elsewhere are checked on the CPU, since a login node seldom has the GPU that they ask for.
    """
    opened = opened or Opened()
    specs = [spec_of(composed, opened) for composed in sweep]
    planned = plan([(spec, place if runs_here else replace(place, device="cpu")) for spec, place in specs])
    if all(job.has_own_model for job in planned.jobs):
        _refuse_training_keys(sweep)
    sharing_eps, sharing_curve = [], []
    distinct: dict[str, tuple[PlannedJob, Job]] = {}
    for composed, jobs in zip(sweep, planned.jobs_by_spec, strict=True):
        if "attack.eps" in composed.overrides.keys() - composed.inline:
            sharing_eps += jobs
        if "attack.curve" in composed.overrides.keys() - composed.inline:
            sharing_curve += jobs
        distinct |= {_work_of(job): (job, composed) for job in jobs}
    require_one_norm(sharing_eps, "eps")
    require_one_norm(sharing_curve, "curve")
    jobs = [job for job, _ in distinct.values()]
    require_served_for_max_queries(jobs)
    if not runs_here and any(job.is_metered for job in jobs):
        raise HarnessError("Several processes cannot keep to one server's limits. Leave the launcher out.")
    check(jobs)
    return Batch(jobs, [composed for _, composed in distinct.values()], planned.skipped)


def in_sweep(batch: Batch, label: str) -> Batch:
    return replace(batch, jobs=[job.in_sweep(label) for job in batch.jobs])


def results_of(batch: Batch, hooks: Hooks) -> Iterator[tuple[int, JobResult]]:
    """Each job's index and result, as they come."""
    if batch.jobs[0].spec.dry_run:
        return enumerate(_dry_run(batch.jobs))
    if hooks.settings.launcher:
        return launched(batch.jobs, batch.composed, hooks)
    composed = {id(job): source for job, source in zip(batch.jobs, batch.composed, strict=True)}

    def run(job: PlannedJob) -> JobResult:
        hook = hooks.for_next_job(composed[id(job)])
        return hooks.run_here(hook, partial(run_job, job)) if hook else run_job(job)

    return enumerate(run_in_turn(batch.jobs, run))


def result_line(result: JobResult) -> str:
    return STATUS_PREFIXES.get(result.status, "") + result.text


def _attacked(ended: Sequence[tuple[PlannedJob, JobResult]]) -> Iterator[Attacked]:
    for job, result in ended if len(ended) > 1 else ():
        run = result.evaluation
        if run and adapts_to_access(run.attack) and (model := model_named(job.workspace.store, run.model_name)):
            yield Attacked(job, model, run)


def _dry_run(jobs: Sequence[PlannedJob]) -> Iterator[JobResult]:
    with only_reading(jobs):
        yield from run_in_turn(jobs)


def _work_of(job: PlannedJob) -> str:
    """The same for jobs that coincide once they are expanded and have their budgets."""
    spec, request = job.spec, job.request
    parts: list[object] = [job.model_key, WorkspaceSettings.of(job.workspace), spec.data, spec.dry_run]
    if request:
        parts += [request.attack.label, request.attack, request.eps, request.curve, request.stop_early]
        parts += [request.protocol, request.force]
    return repr(parts)


def _refuse_training_keys(sweep: Sequence[Job]) -> None:
    typed = [key for job in sweep for key in job.overrides if key.startswith(TRAINING_KEYS)]
    if typed:
        raise HarnessError(f"{typed[0]} sets how a model is trained, and yours is trained already. Leave it out.")


def _tally(jobs: list[PlannedJob], results: list[JobResult], skipped: int) -> str:
    counts = Counter[str](result.status for result in results)
    counts["skipped"] += skipped
    first = "to do" if jobs[0].spec.dry_run else "done"
    parts = [f"{counts[status]} {status}" for status in (first, "reused", "skipped", "failed")]
    if len(results) < len(jobs):
        parts.append(f"{len(jobs) - len(results)} not finished")
    most = sum(result.most_queries for result in results)
    most += most_borrowed(jobs) if most else 0
    sending = f" Together they would send {bound_text(most)}." if most else ""
    return f"Jobs: {', '.join(parts)}.{sending}"


def _raise_for_failures(results: list[JobResult]) -> None:
    first_lines = [result.text.partition("\n")[0] for result in results if result.status == "failed"]
    # A sentence that opens a list is left out with that list.
    failed = [re.sub(r"(?<=\.) [^.]*:$", "", line) for line in first_lines]
    if failed:
        listing = "".join(f"\n  {line}" for line in failed[:MOST_FAILURES_REPEATED])
        raise HarnessError(f"{len(failed)} of {len(results)} jobs failed. The same command tries those again.{listing}")
    if all(result.status == "skipped" for result in results):
        raise HarnessError("\n".join(dict.fromkeys(result.text for result in results)))


def print_masking_warnings(results: Sequence[tuple[PlannedJob, JobResult]]) -> None:
    by_model: dict[tuple[int, str], tuple[Workspace, list[Evaluation]]] = {}
    for job, result in results:
        if result.evaluation:
            workspace = job.workspace
            key = (id(workspace.store), result.evaluation.model_name)
            by_model.setdefault(key, (workspace, []))[1].append(result.evaluation)
    for workspace, evaluations in by_model.values():
        for warning in warnings_about(workspace.store, evaluations):
            commands = filling_commands([warning.next_step], workspace.store.location, workspace.data_dir)
            show(warning_text(warning.check, warning.message, "".join(commands)))
