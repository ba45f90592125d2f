"""One job of a sweep in another process. The job arrives, and its result leaves, as a file in the sweep's folder."""

import json
import multiprocessing
import os
import pickle
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.cli.hydra.hooks import Hooks, JobHook
from harness.cli.hydra.job import Job
from harness.core.console import logging_to_stderr
from harness.core.errors import HarnessError, full_disk_explained
from harness.core.specs import Spec
from harness.core.writing import replacing
from harness.runner.job import PlannedJob, plan_job
from harness.runner.run import JobResult, failure_result, run_job
from harness.runner.session import Session
from harness.runner.workspace import WorkspaceSettings
from harness.store.records.sources import ResolvedModel

# A store's password reaches the jobs in their environment, and so stays out of every file.
STORES_VARIABLE = "HARNESS_SWEEP_STORES"


@dataclass(frozen=True)
class _HandedJob:
    spec: Spec
    settings: WorkspaceSettings
    # Its place in the list that STORES_VARIABLE holds.
    store_number: int
    title: str
    hook: JobHook | None
    # What its model's URI meant to the command, so that all workers get one version.
    model: ResolvedModel | None


@dataclass(frozen=True)
class Task:
    """What a launcher calls in each worker, with a job's number."""

    folder: Path
    cwd: Path
    sweep: str
    training_threads: int | None
    # To share among the workers of one machine.
    gpus: tuple[str, ...]

    def hand_over(self, jobs: Sequence[PlannedJob], composed: Sequence[Job], hooks: Hooks) -> dict[str, str]:
        """Write the jobs. Returns the environment that they need."""
        stores = list(dict.fromkeys(job.workspace.store.location.typed for job in jobs))
        for index, (job, source) in enumerate(zip(jobs, composed, strict=True)):
            store_number = stores.index(job.workspace.store.location.typed)
            # It was planned on the CPU.
            settings = WorkspaceSettings.of(job.workspace).model_copy(update={"device": source.config["device"]})
            handed = _HandedJob(job.spec, settings, store_number, job.title, hooks.for_next_job(source), _resolved(job))
            (self.folder / f"{index}.job").write_bytes(pickle.dumps(handed))
        return {STORES_VARIABLE: json.dumps(stores)}

    def tries(self, index: int) -> int:
        marker = self.folder / f"{index}.started"
        return marker.stat().st_size if marker.exists() else 0

    def result(self, index: int) -> JobResult | None:
        file = self.folder / f"{index}.result"
        return pickle.loads(file.read_bytes()) if file.exists() else None

    def __call__(self, config: Any) -> None:
        index = config.job
        with (self.folder / f"{index}.started").open("a") as marker:
            marker.write(".")
        os.chdir(self.cwd)
        if multiprocessing.parent_process():
            # Ctrl-C reaches joblib's workers too. The command ends them, without a traceback from each.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        with logging_to_stderr():
            result = self._run(pickle.loads((self.folder / f"{index}.job").read_bytes()))
        with replacing(self.folder / f"{index}.result") as file:
            pickle.dump(result, file)

    def _run(self, handed: _HandedJob) -> JobResult:
        session, _ = _worker(self)
        location = json.loads(os.environ[STORES_VARIABLE])[handed.store_number]

        def work() -> JobResult:
            with full_disk_explained():
                workspace = handed.settings.workspace_at(location, session)
                if handed.model:
                    workspace.resolved(handed.model.uri, handed.model)
                return run_job(plan_job(handed.spec, workspace))

        try:
            outcome = handed.hook.run(work, handed.hook.callbacks())[0] if handed.hook else work()
        except Exception as error:
            outcome = error
        return failure_result(handed.title, outcome) if isinstance(outcome, Exception) else outcome


def _resolved(job: PlannedJob) -> ResolvedModel | None:
    if job.source.uri:
        # The job then fails with this error, and the others run.
        with suppress(HarnessError):
            return job.workspace.resolved(job.source.uri)
    return None


@cache
def _worker(task: Task) -> tuple[Session, FileLock | None]:
    """Set a process up, once. It takes the lowest free slot, holds that for life, and gets the slot's GPU."""
    session = Session(sweep=task.sweep, training_threads=task.training_threads)
    slot = 0
    while task.gpus:
        lock = FileLock(task.folder / f"slot{slot}.lock")
        with suppress(Timeout):
            lock.acquire(timeout=0)
            os.environ["CUDA_VISIBLE_DEVICES"] = task.gpus[slot % len(task.gpus)]
            return session, lock
        slot += 1
    return session, None
