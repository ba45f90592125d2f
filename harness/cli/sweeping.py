"""harness train and harness evaluate. A job that fails does not stop the others."""

from collections import Counter
from collections.abc import Iterator, Sequence

from harness.analysis.gaps import filling_commands
from harness.api.masking import warnings_about
from harness.cli.configs import Job
from harness.cli.specs import TRAINING_KEYS, spec_of
from harness.core.errors import HarnessError
from harness.report.text import warning_text
from harness.runner.jobs import PlannedJob
from harness.runner.planning import Plan, check, plan, require_one_norm
from harness.runner.running import JobResult, run_in_turn, sweep_label
from harness.runner.settings import WorkspaceSettings
from harness.runner.workspace import Opened, Workspace
from harness.store.evaluations import Evaluation

MOST_FAILURES_REPEATED = 10
STATUS_PREFIXES = {"skipped": "Skipped: ", "failed": "Failed: "}


def run(sweep: list[Job]) -> None:
    planned = plan_sweep(sweep)
    jobs = planned.jobs
    if len(jobs) > 1:
        label = sweep_label()
        jobs = [job.in_sweep(label) for job in jobs]
    for reason in dict.fromkeys(planned.skipped):
        print(f"Skipped: {reason}", flush=True)
    results: dict[int, JobResult] = {}
    try:
        for index, result in _results(jobs, sweep[0].launcher):
            results[index] = result
            counter = f"[{len(results)}/{len(jobs)}] " if len(jobs) > 1 else ""
            print(counter + STATUS_PREFIXES.get(result.status, "") + result.text, flush=True)
        _print_masking_warnings(jobs, results)
    finally:
        if len(jobs) + len(planned.skipped) > 1:
            print(_tally(jobs, list(results.values()), len(planned.skipped)), flush=True)
    _raise_for_failures(list(results.values()))


def plan_sweep(sweep: Sequence[Job]) -> Plan:
    """The checked jobs. Those that differ only in keys without effect, such as a user's model's seed, are one."""
    opened = Opened()
    planned = plan([spec_of(composed, opened) for composed in sweep])
    if all(job.has_own_model for job in planned.jobs):
        _refuse_training_keys(sweep)
    sharing_eps, sharing_curve = [], []
    for composed, jobs in zip(sweep, planned.jobs_by_spec, strict=True):
        if "attack.eps" in composed.overrides and not composed.has_own_budget:
            sharing_eps += jobs
        if "attack.curve" in composed.overrides:
            sharing_curve += jobs
    require_one_norm(sharing_eps, "eps")
    require_one_norm(sharing_curve, "curve")
    jobs = list({_work_of(job): job for job in planned.jobs}.values())
    check(jobs)
    return Plan([jobs], planned.skipped)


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


def _results(jobs: list[PlannedJob], launcher: tuple[str, ...]) -> Iterator[tuple[int, JobResult]]:
    if launcher:
        from harness.cli.launching import checked_launcher, launched

        name = checked_launcher(launcher)
        if not jobs[0].spec.dry_run:
            return launched(jobs, name, launcher)
    return enumerate(run_in_turn(jobs))


def _tally(jobs: list[PlannedJob], results: list[JobResult], skipped: int) -> str:
    counts = Counter[str](result.status for result in results)
    counts["skipped"] += skipped
    first = "to do" if jobs[0].spec.dry_run else "done"
    parts = [f"{counts[status]} {status}" for status in (first, "reused", "skipped", "failed")]
    if len(results) < len(jobs):
        parts.append(f"{len(jobs) - len(results)} not finished")
    return f"Jobs: {', '.join(parts)}."


def _raise_for_failures(results: list[JobResult]) -> None:
    failed = [result.text.partition("\n")[0] for result in results if result.status == "failed"]
    if failed:
        listing = "".join(f"\n  {line}" for line in failed[:MOST_FAILURES_REPEATED])
        raise HarnessError(f"{len(failed)} of {len(results)} jobs failed. The same command tries those again.{listing}")
    if all(result.status == "skipped" for result in results):
        raise HarnessError("\n".join(dict.fromkeys(result.text for result in results)))


def _print_masking_warnings(jobs: list[PlannedJob], results: dict[int, JobResult]) -> None:
    by_model: dict[tuple[int, str], tuple[Workspace, list[Evaluation]]] = {}
    for index, result in results.items():
        if result.evaluation:
            workspace = jobs[index].workspace
            key = (id(workspace.store), result.evaluation.model_name)
            by_model.setdefault(key, (workspace, []))[1].append(result.evaluation)
    for workspace, evaluations in by_model.values():
        for warning in warnings_about(workspace.store, evaluations):
            commands = filling_commands([warning.next_step], workspace.store.location, workspace.data_dir)
            print(warning_text(warning.check, warning.message, "".join(commands)))
