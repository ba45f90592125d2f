"""A sweep's jobs in other processes, through one of Hydra's launchers."""

import copy
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import OmegaConf

from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.files import Configs
from harness.cli.hydra.hooks import Hooks
from harness.cli.hydra.job import Job
from harness.cli.hydra.overrides import quote
from harness.cli.hydra.trees import literal
from harness.cli.hydra.worker import STORES_VARIABLE, Task
from harness.core.errors import HarnessError, described, imported
from harness.runner.job import PlannedJob
from harness.runner.run import JobResult
from harness.runner.workspace import Workspace
from harness.store.location import without_credentials

logger = logging.getLogger(__name__)

LOCAL_LAUNCHERS = ("joblib", "submitit_local")
QUIET = ("hydra/hydra_logging=none", "hydra/job_logging=none")
POLL_SECONDS = 0.2
# A joblib worker that dies takes its neighbours' jobs with it, so each of those gets a second try, alone.
TRIES = 2


@dataclass(frozen=True)
class _Launcher:
    name: str
    # The plugin's resolved settings.
    settings: dict[str, Any]
    # Of a job's logs. submitit puts the job's id in place of %j.
    folder: Path

    @classmethod
    def of(cls, hooks: Hooks, task: Task) -> Self:
        config = copy.deepcopy(hooks.config)
        if "sweep.dir" not in hooks.settings.changed:
            config.hydra.sweep.dir = literal(str(task.folder))
        with hydra_errors_explained():
            settings = cast(dict[str, Any], OmegaConf.to_container(config.hydra.launcher, resolve=True))
        if hooks.settings.launcher == "joblib" and settings["batch_size"] == "auto":
            # One job at a time per worker: joblib's batches would tie quick jobs to slow ones.
            settings["batch_size"] = 1
        logs = Path(settings.get("submitit_folder", task.folder)).expanduser().absolute()
        return cls(str(hooks.settings.launcher), settings, logs)

    @property
    def logs(self) -> Path:
        return next(folder for folder in (self.folder, *self.folder.parents) if "%" not in str(folder))

    def submitted(self) -> dict[str, Any]:
        """Return submitit's jobs by their ids, also those of earlier sweeps that used the same folder."""
        if not self.name.startswith("submitit"):
            return {}
        submitit = imported("submitit", "sweeps")
        kind = submitit.LocalJob if self.name == "submitit_local" else submitit.SlurmJob
        ids = (path.name.removesuffix("_submitted.pkl") for path in self.logs.rglob("*_submitted.pkl"))
        return {job_id: kind(self.folder, job_id) for job_id in ids}


def launched(jobs: list[PlannedJob], composed: list[Job], hooks: Hooks) -> Iterator[tuple[int, JobResult]]:
    """Each job's index and result, as they come."""
    name = hooks.settings.launcher
    if name == "submitit_slurm" and not shutil.which("sbatch"):
        raise HarnessError("There is no sbatch here. Run this on a cluster's login node, or use hydra/launcher=joblib.")
    task = _task(jobs[0].workspace, is_local=name in LOCAL_LAUNCHERS)
    if any(":" in job.config["device"] for job in composed):
        # A worker that saw only its share of the GPUs would number them otherwise.
        task = replace(task, gpus=())
    launcher = _Launcher.of(hooks, task)
    earlier = launcher.submitted().keys()

    def submitted() -> list[Any]:
        return [job for job_id, job in launcher.submitted().items() if job_id not in earlier]

    # Spinning threads of different workers would fight for the cores.
    environment = {"OMP_WAIT_POLICY": "passive", **task.hand_over(jobs, composed, hooks)}
    if name == "submitit_local":
        environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // len(jobs)))
    if name == "submitit_slurm":
        logger.info(
            f"Submitting {len(jobs)} jobs, which go on if this command is stopped. Their logs are in {launcher.logs}"
        )
    left = _launch_order(jobs)
    any_failed = False
    with _environment(environment), _workers_ended(launcher.name, task.folder, submitted):
        while left:
            tried_before = [index for index in left if task.tries(index)]
            batch = tried_before[:1] or list(left)
            tries_before = sum(map(task.tries, batch))
            launch = _in_background(partial(_launch, launcher, task, batch, submitted))
            for index, result in _as_they_end(task, batch, launch):
                left.remove(index)
                any_failed |= result.status == "failed"
                yield index, result
            may_retry = name == "joblib" and sum(map(task.tries, batch)) > tries_before
            given_up = [index for index in left if not may_retry or task.tries(index) >= TRIES]
            for index in given_up:
                left.remove(index)
                any_failed = True
                yield index, _lost(jobs[index], launch.exception(), None if name == "joblib" else launcher.logs)
    if not any_failed:
        shutil.rmtree(task.folder, ignore_errors=True)


def _launch_order(jobs: list[PlannedJob]) -> list[int]:
    """Each model's first job goes first, so that workers train different models instead of waiting for one."""
    first_by_model: dict[str, int] = {}
    for index, job in enumerate(jobs):
        first_by_model.setdefault(job.model_key, index)
    firsts = set(first_by_model.values())
    return sorted(range(len(jobs)), key=lambda index: index not in firsts)


def _lost(job: PlannedJob, error: BaseException | None, logs: Path | None) -> JobResult:
    cause = without_credentials(described(error)) if error else "no result"
    text = f"{job.title}: its process did not finish ({cause})."
    if logs:
        text += f" Its log is under {logs}"
    return JobResult("failed", text)


def _task(workspace: Workspace, *, is_local: bool) -> Task:
    # Cluster nodes share the store's folder or the home folder, and seldom the temporary one.
    parent = workspace.store.location.unfinished
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("sweep-%Y%m%d-%H%M%S-"), dir=parent))
    if not is_local:
        return Task(folder, Path.cwd(), workspace.sweep, training_threads=None, gpus=())
    return Task(folder, Path.cwd(), workspace.sweep, training_threads=torch.get_num_threads(), gpus=_gpus())


def _as_they_end(task: Task, indices: list[int], launch: Future[None]) -> Iterator[tuple[int, JobResult]]:
    waiting = list(indices)
    is_over = False
    while not is_over:
        is_over = not wait([launch], POLL_SECONDS).not_done
        for index in list(waiting):
            if result := task.result(index):
                waiting.remove(index)
                yield index, result


def _launch(launcher: _Launcher, task: Task, indices: list[int], submitted: Callable[[], list[Any]]) -> None:
    configs = Configs("launch")
    overrides = [*QUIET, f"hydra.sweep.dir={quote(literal(str(task.folder)))}"]
    with configs.hydra() as hydra:
        config = hydra.compose_config(configs.command, overrides, RunMode.MULTIRUN)
        config.hydra.launcher = literal(launcher.settings)
        # The user's callbacks run inside each job, where its real config is at hand.
        context = HydraContext(hydra.config_loader, Callbacks())
        plugin = Plugins.instance().instantiate_launcher(context, task, config)
        try:
            plugin.launch([[f"job={index}"] for index in indices], 0)
        finally:
            # The launcher gives up at the first job that died, while the others still run.
            while not all(job.done() for job in submitted()):
                time.sleep(10 * POLL_SECONDS)


def _in_background(work: Callable[[], None]) -> Future[None]:
    """Run the work in a daemon thread, which an interrupted command does not wait for."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def _workers_ended(name: str, folder: Path, submitted: Callable[[], list[Any]]) -> Iterator[None]:
    """Workers on this machine end with the command. Their checkpoints stay."""
    try:
        yield
    finally:
        if name == "joblib":
            imported("joblib.externals.loky", "sweeps").get_reusable_executor(reuse=True).shutdown(kill_workers=True)
            # It holds no logs.
            shutil.rmtree(folder, ignore_errors=True)
        elif name == "submitit_local":
            for job in submitted():
                with suppress(OSError, AssertionError):
                    if not job.done():
                        job.cancel()


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    added = {key: value for key, value in values.items() if key not in os.environ or key == STORES_VARIABLE}
    os.environ.update(added)
    try:
        yield
    finally:
        for key in added:
            del os.environ[key]


def _gpus() -> tuple[str, ...]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return tuple(str(number) for number in range(torch.cuda.device_count()))
    return tuple(gpu for gpu in visible.split(",") if gpu)
