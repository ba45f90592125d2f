"""A sweep's jobs in other processes, through Hydra's joblib and submitit launchers."""

import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode

from harness.cli.arguments import quote
from harness.cli.configs import Configs
from harness.cli.worker import STORES_VARIABLE, Task
from harness.core.errors import HarnessError, described, imported, suggest
from harness.runner.jobs import PlannedJob
from harness.runner.running import JobResult
from harness.runner.workspace import Workspace
from harness.store.location import without_credentials

logger = logging.getLogger(__name__)

LAUNCHERS = {"joblib": "joblib", "submitit_local": "submitit", "submitit_slurm": "submitit", "slurm": "submitit"}
QUIET = ("hydra/hydra_logging=none", "hydra/job_logging=none")
POLL_SECONDS = 0.2
# A joblib worker that dies takes its neighbours' jobs with it, so each of those gets a second try, alone.
TRIES = 2


def checked_launcher(overrides: tuple[str, ...]) -> str:
    """The name of the launcher that a sweep's hydra/launcher and hydra.launcher.* overrides set up."""
    name = next((word.partition("=")[2] for word in overrides if word.startswith("hydra/launcher=")), "")
    if name not in LAUNCHERS:
        problem = f"There is no hydra/launcher {name}." if name else "hydra.launcher.* needs a hydra/launcher."
        raise HarnessError(f"{problem} {suggest(name, LAUNCHERS)}")
    imported(f"hydra_plugins.hydra_{LAUNCHERS[name]}_launcher", "sweeps")
    Configs("launch").compose(overrides, with_hydra=True)
    return name


def launched(jobs: list[PlannedJob], name: str, overrides: tuple[str, ...]) -> Iterator[tuple[int, JobResult]]:
    """Each job's index and result, as they come."""
    on_a_cluster = "slurm" in name
    if on_a_cluster and not shutil.which("sbatch"):
        raise HarnessError("There is no sbatch here. Run this on a cluster's login node, or use hydra/launcher=joblib.")
    task = _task(jobs[0].workspace, is_local=not on_a_cluster)
    # Spinning threads of different workers would fight for the cores.
    environment = {"OMP_WAIT_POLICY": "passive", **task.hand_over(jobs)}
    if name == "submitit_local":
        environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // len(jobs)))
    if on_a_cluster:
        logger.info(
            f"Submitting {len(jobs)} jobs, which go on if this command is stopped. Their logs are in {task.folder}"
        )
    left = _launch_order(jobs)
    any_failed = False
    with _environment(environment), _workers_ended(name, task.folder):
        while left:
            tried_before = [index for index in left if task.tries(index)]
            batch = tried_before[:1] or list(left)
            tries_before = sum(map(task.tries, batch))
            launch = _in_background(partial(_launch, overrides, task, batch, name))
            for index, result in _as_they_end(task, batch, launch):
                left.remove(index)
                any_failed |= result.status == "failed"
                yield index, result
            may_retry = name == "joblib" and sum(map(task.tries, batch)) > tries_before
            given_up = [index for index in left if not may_retry or task.tries(index) >= TRIES]
            for index in given_up:
                left.remove(index)
                any_failed = True
                yield index, _lost(jobs[index], launch.exception(), None if name == "joblib" else task.folder)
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
    return JobResult(status="failed", text=text)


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


def _launch(launcher_overrides: tuple[str, ...], task: Task, indices: list[int], name: str) -> None:
    overrides = [*launcher_overrides, *QUIET, f"hydra.sweep.dir={quote(str(task.folder))}"]
    if name == "joblib" and not any("batch_size" in word for word in launcher_overrides):
        # One job at a time per worker: joblib's batches would tie quick jobs to slow ones.
        overrides.append("hydra.launcher.batch_size=1")
    configs = Configs("launch")
    with configs.hydra():
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        config = hydra.compose_config(configs.command, overrides, RunMode.MULTIRUN)
        context = HydraContext(hydra.config_loader, Callbacks(config))
        launcher = Plugins.instance().instantiate_launcher(context, task, config)
        try:
            launcher.launch([[f"job={index}"] for index in indices], 0)
        finally:
            # The launcher gives up at the first job that died, while the others still run.
            while not all(job.done() for job in _submitted(task.folder, name)):
                time.sleep(10 * POLL_SECONDS)


def _submitted(folder: Path, name: str) -> list[Any]:
    if name == "joblib":
        return []
    submitit = imported("submitit", "sweeps")
    kind = submitit.LocalJob if name == "submitit_local" else submitit.SlurmJob
    ids = (path.parent.name for path in folder.glob(".submitit/*/*_submitted.pkl"))
    return [kind(folder / ".submitit" / "%j", job_id) for job_id in ids]


def _in_background(work: Callable[[], None]) -> Future[None]:
    """In a daemon thread, which an interrupted command does not wait for."""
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
def _workers_ended(name: str, folder: Path) -> Iterator[None]:
    """Workers on this machine end with the command. Their checkpoints stay."""
    try:
        yield
    finally:
        if name == "joblib":
            imported("joblib.externals.loky", "sweeps").get_reusable_executor(reuse=True).shutdown(kill_workers=True)
            # It holds no logs.
            shutil.rmtree(folder, ignore_errors=True)
        elif name == "submitit_local":
            for job in _submitted(folder, name):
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
