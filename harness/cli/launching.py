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
from harness.cli.composing import Configs
from harness.cli.worker import STORES_VARIABLE, Task
from harness.core.errors import HarnessError, described, imported, suggest
from harness.runner.planning import Planned
from harness.runner.running import JobResult
from harness.runner.workspace import Workspace
from harness.store.location import without_credentials

logger = logging.getLogger(__name__)

LAUNCHERS = {"joblib": "joblib", "submitit_local": "submitit", "submitit_slurm": "submitit", "slurm": "submitit"}
QUIET = ("hydra/hydra_logging=none", "hydra/job_logging=none")
POLL_SECONDS = 0.2
# A joblib worker that dies takes its neighbours' jobs with it, so each of those gets a second try, alone.
TRIES = 2


def launched(planned: list[Planned]) -> Iterator[tuple[int, JobResult]] | None:
    """Each job's index and ending, as they come. None for a dry run, which only checks the launcher's settings."""
    job = planned[0].job
    name = next((word.partition("=")[2] for word in job.launcher if word.startswith("hydra/launcher=")), "")
    if name not in LAUNCHERS:
        problem = f"There is no hydra/launcher {name}." if name else "hydra.launcher.* needs a hydra/launcher."
        raise HarnessError(f"{problem} {suggest(name, LAUNCHERS)}")
    imported(f"hydra_plugins.hydra_{LAUNCHERS[name]}_launcher", "sweeps")
    configs = Configs("launch")
    configs.compose(job.launcher, with_hydra=True)
    if planned[0].config.dry_run:
        return None
    if "slurm" in name and not shutil.which("sbatch"):
        raise HarnessError("There is no sbatch here. Run this on a cluster's login node, or use hydra/launcher=joblib.")
    return _run(planned, configs, name)


def _run(planned: list[Planned], configs: Configs, name: str) -> Iterator[tuple[int, JobResult]]:
    task = _task(planned[0].workspace, is_local="slurm" not in name)
    # Spinning threads of different workers would fight for the cores.
    environment = {"OMP_WAIT_POLICY": "passive", **task.hand_over(planned)}
    if name == "submitit_local":
        environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // len(planned)))
    if "slurm" in name:
        logger.info(
            f"Submitting {len(planned)} jobs, which go on if this command is stopped. Their logs are in {task.folder}"
        )
    # Each model's first job goes first, so that workers train different models instead of waiting for one.
    firsts = set({each.model_key: index for index, each in reversed(list(enumerate(planned)))}.values())
    left, all_well = sorted(range(len(planned)), key=lambda index: index not in firsts), True
    with _environment(environment), _workers_ended(name, task.folder):
        while left:
            batch = [each for each in left if task.tries(each)][:1] or list(left)
            tries_before = sum(map(task.tries, batch))
            launch = _in_background(partial(_launch, configs, planned[0].job.launcher, task, batch, name))
            for index, ending in _as_they_end(task, batch, launch):
                left.remove(index)
                all_well &= ending.status != "failed"
                yield index, ending
            cause = without_credentials(described(error)) if (error := launch.exception()) else "no result"
            logs = f" Its log is under {task.folder}" * (name != "joblib")
            hopeless = name != "joblib" or sum(map(task.tries, batch)) == tries_before
            for index in [each for each in left if hopeless or task.tries(each) >= TRIES]:
                left.remove(index)
                all_well, text = False, f"{planned[index].title}: its process did not finish ({cause}).{logs}"
                yield index, JobResult(status="failed", text=text)
    if all_well:
        shutil.rmtree(task.folder, ignore_errors=True)


def _task(workspace: Workspace, *, is_local: bool) -> Task:
    # Cluster nodes share the store's folder or the home folder, and seldom the temporary one.
    parent = workspace.store.location.unfinished
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("sweep-%Y%m%d-%H%M%S-"), dir=parent))
    threads, gpus = (torch.get_num_threads(), tuple(_gpus())) if is_local else (None, ())
    return Task(folder, Path.cwd(), workspace.sweep, threads, gpus)


def _as_they_end(task: Task, indices: list[int], launch: Future[None]) -> Iterator[tuple[int, JobResult]]:
    waiting, over = list(indices), False
    while not over:
        over = not wait([launch], POLL_SECONDS).not_done
        for index, ending in [(each, found) for each in waiting if (found := task.ending(each))]:
            waiting.remove(index)
            yield index, ending


def _launch(configs: Configs, words: tuple[str, ...], task: Task, indices: list[int], name: str) -> None:
    # One job at a time per worker: joblib's batches would tie quick jobs to slow ones.
    usual = ("hydra.launcher.batch_size=1",) * (name == "joblib")
    overrides = [
        *(usual if not any("batch_size" in word for word in words) else ()),
        *words,
        *QUIET,
        f"hydra.sweep.dir={quote(str(task.folder))}",
    ]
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
        for job in _submitted(folder, name) if name == "submitit_local" else ():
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


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        [each for each in visible.split(",") if each]
        if visible is not None
        else [str(each) for each in range(torch.cuda.device_count())]
    )
