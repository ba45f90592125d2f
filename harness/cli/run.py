"""Hand a command's jobs to the runner, and print how they went."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from harness.api.evaluate import warnings_about
from harness.cli.closing import closing_text, notes_text
from harness.cli.hydra.hooks import Hooks
from harness.cli.hydra.job import Job
from harness.cli.hydra.launchers import LOCAL_LAUNCHERS, launched
from harness.cli.specs import specs_of
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.report.formats.text import warning_text
from harness.report.wording.warnings import alike_rows
from harness.runner.job import PlannedJob
from harness.runner.query_limits import bound_text, most_borrowed, tokens_text
from harness.runner.run import Ended, JobResult, Launcher, Progress, run_in_turn, run_job, run_specs
from harness.runner.session import Session
from harness.runner.workspace import Workspace
from harness.store.records.evaluations import Evaluation

MOST_FAILURES_REPEATED = 10


def run_sweep(jobs: Sequence[Job], hooks: Hooks) -> None:
    progress = _Printed()
    try:
        ended = run_specs(specs_of(jobs, Session()), launcher=launcher_for(jobs, hooks), progress=progress)
    finally:
        said = list(filter(None, [progress.tally, notes_text(list(progress.results.values()))]))
        for text in said:
            show(text)
    warnings = print_masking_warnings(ended)
    first_lines = [result.text.partition("\n")[0] for result in progress.results.values() if result.status == "failed"]
    # A sentence that opens a list is left out with that list.
    if failed := [re.sub(r"(?<=\.) [^.]*:$", "", line) for line in first_lines]:
        listing = "".join(f"\n  {line}" for line in failed[:MOST_FAILURES_REPEATED])
        raise HarnessError(f"{len(failed)} of {len(ended)} jobs failed. The same command tries those again.{listing}")
    lines_used = sum(len(text.splitlines()) for text in (*said, *warnings))
    if closing := closing_text(ended, lines_used, has_warned=bool(warnings)):
        show(f"\n{closing}")


def launcher_for(composed: Sequence[Job], hooks: Hooks) -> Launcher:
    """Return what runs the planned jobs, each with the Hydra settings of the composed job that it came from."""

    def elsewhere(jobs: Sequence[PlannedJob]) -> Iterator[tuple[int, JobResult]]:
        return launched(list(jobs), [composed[job.asked] for job in jobs], hooks)

    def here(job: PlannedJob) -> JobResult:
        hook = hooks.for_next_job(composed[job.asked])
        return hooks.run_here(hook, partial(run_job, job)) if hook else run_job(job)

    if name := hooks.settings.launcher:
        return Launcher(elsewhere, "this machine" if name in LOCAL_LAUNCHERS else "cluster")
    return Launcher(partial(run_in_turn, run=here), "this process")


class _Printed(Progress):
    def say(self, line: str, level: int = logging.INFO) -> None:
        show(line)

    @property
    def tally(self) -> str:
        jobs, skipped, results = self.plan.jobs, len(self.plan.skipped), self.results.values()
        if len(jobs) + skipped < 2:
            return ""
        counts = Counter[str](result.status for result in results)
        counts["skipped"] += skipped
        first = "to do" if jobs[0].spec.dry_run else "done"
        parts = [f"{counts[status]} {status}" for status in (first, "reused", "skipped", "failed")]
        if len(results) < len(jobs):
            parts.append(f"{len(jobs) - len(results)} not finished")
        most = sum(result.most_queries for result in results)
        most += most_borrowed(jobs) if most else 0
        tokens = tokens_text(sum(result.most_tokens for result in results) if math.isfinite(most) else 0)
        sending = f" Together they would send {bound_text(most)}{tokens}." if most else ""
        return f"Jobs: {', '.join(parts)}.{sending}"


def print_masking_warnings(ended: Ended) -> list[str]:
    """Print the warnings on the jobs' attacks, and return their texts."""
    by_store: dict[int, tuple[Workspace, dict[str, list[Evaluation]]]] = {}
    for job, result in ended:
        if run := result.evaluation:
            _, by_model = by_store.setdefault(id(job.workspace.store), (job.workspace, {}))
            by_model.setdefault(run.model_name, []).append(run)
    texts: list[str] = []
    for workspace, by_model in by_store.values():
        warnings = [warning for runs in by_model.values() for warning in warnings_about(workspace.store, runs)]
        texts += map(warning_text, alike_rows(warnings, workspace.store.location, workspace.data_dir))
    for text in texts:
        show(text)
    return texts
