"""A sweep's jobs in other processes, through Hydra's joblib and submitit launchers."""

import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode

from harness.commands.arguments import quote
from harness.commands.composing import Configs, Job
from harness.commands.planning import Planned, prepared
from harness.commands.running import Ending, ending_of, run_job
from harness.console import say
from harness.errors import HarnessError, described, imported, suggest
from harness.jobs.workspace import Opened
from harness.store.location import without_credentials

LAUNCHERS = {"joblib": "joblib", "submitit_local": "submitit", "submitit_slurm": "submitit", "slurm": "submitit"}
# A store's password reaches the jobs in their environment, and so stays out of submitit's files.
STORES_VARIABLE = "HARNESS_SWEEP_STORES"
QUIET = ("hydra/hydra_logging=none", "hydra/job_logging=none")
POLL_SECONDS = 0.2
# A joblib worker that dies takes its neighbours' jobs with it, so each of those gets a second try, alone.
TRIES = 2


@dataclass(frozen=True)
class _Task:
    """What a launcher sends to each worker. A job's ending comes back as a file, which outlives the launcher."""

    jobs: list[Job]
    titles: list[str]
    folder: Path
    cwd: Path
    sweep: str
    threads: int
    # To share among the workers of one machine.
    gpus: list[str]

    def __call__(self, config: Any) -> None:
        index = config.job
        with (self.folder / f"{index}.started").open("a") as marker:
            marker.write(".")
        os.chdir(self.cwd)
        opened = _worker(self.folder, tuple(self.gpus))[0]
        job, stores = self.jobs[index], json.loads(os.environ[STORES_VARIABLE])
        job = job.with_text("store", stores[job.config["store"]]) if job.config["store"] else job
        try:
            options = {"sweep": self.sweep, "training_threads": self.threads or None}
            ending = run_job(prepared(job, lambda settings: settings.workspace(opened, **options)))
        except Exception as error:
            ending = ending_of(self.titles[index], error)
        (unfinished := self.folder / f"{index}.partial").write_text(ending.model_dump_json(), encoding="utf-8")
        unfinished.replace(self.folder / f"{index}.json")


@cache
def _worker(folder: Path, gpus: tuple[str, ...]) -> tuple[Opened, FileLock | None]:
    """Once per process. It takes the lowest free slot, holds it for life, and gets that slot's GPU."""
    slot = 0
    while gpus:
        with suppress(Timeout):
            (lock := FileLock(folder / f"slot{slot}.lock")).acquire(timeout=0)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
            return Opened(), lock
        slot += 1
    return Opened(), None


def launched(planned: list[Planned]) -> Iterator[tuple[int, Ending]] | None:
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


def _run(planned: list[Planned], configs: Configs, name: str) -> Iterator[tuple[int, Ending]]:
    # Cluster nodes share the store's folder or the home folder, and seldom the temporary one.
    parent = planned[0].workspace.store.location.unfinished
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("sweep-%Y%m%d-%H%M%S-"), dir=parent))
    stores = {f"store{number}": store for number, store in enumerate({each.config.store for each in planned}) if store}
    aliases = {store: alias for alias, store in stores.items()}
    jobs = [
        each.job.with_text("store", aliases[each.config.store]) if each.config.store else each.job for each in planned
    ]
    is_local = "slurm" not in name
    titles, sweep = [each.title for each in planned], planned[0].workspace.sweep
    task = _Task(jobs, titles, folder, Path.cwd(), sweep, torch.get_num_threads() * is_local, _gpus() * is_local)
    # Each model's first job goes first, so that workers train different models instead of waiting for one.
    firsts = set({each.model_key: index for index, each in reversed(list(enumerate(planned)))}.values())
    left, cause, all_well = sorted(range(len(planned)), key=lambda index: index not in firsts), "", True
    if not is_local:
        say(f"Submitting {len(left)} jobs, which go on if this command is stopped. Their logs are in {folder}")
    # Spinning threads of different workers would fight for the cores.
    environment = {STORES_VARIABLE: json.dumps(stores), "OMP_WAIT_POLICY": "passive"}
    if name == "submitit_local":
        environment["OMP_NUM_THREADS"] = str(max(1, task.threads // len(left)))
    with _environment(environment), _workers_ended(name, folder):
        while left:
            progress = _progress(folder)
            batch = [each for each in left if _tries(folder, each)][:1] or list(left)
            launch = _in_background(partial(_launch, configs, planned[0].job.launcher, task, batch, name))
            while True:
                over = launch.done()
                for index in [each for each in left if (folder / f"{each}.json").exists()]:
                    left.remove(index)
                    ending = Ending.model_validate_json((folder / f"{index}.json").read_bytes())
                    all_well &= ending.status != "failed"
                    yield index, ending
                if over:
                    break
                time.sleep(POLL_SECONDS)
            cause = without_credentials(described(error)) if (error := launch.exception()) else "no result"
            logs = f" Its log is under {folder}" * (name != "joblib")
            hopeless = name != "joblib" or _progress(folder) == progress
            for index in [each for each in left if hopeless or _tries(folder, each) >= TRIES]:
                left.remove(index)
                all_well = False
                yield (
                    index,
                    Ending(status="failed", text=f"{titles[index]}: its process did not finish ({cause}).{logs}"),
                )
    if all_well or name == "joblib":
        shutil.rmtree(folder, ignore_errors=True)


def _launch(configs: Configs, words: tuple[str, ...], task: _Task, indices: list[int], name: str) -> None:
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


def _tries(folder: Path, index: int) -> int:
    return marker.stat().st_size if (marker := folder / f"{index}.started").exists() else 0


def _progress(folder: Path) -> int:
    return sum(marker.stat().st_size for marker in folder.glob("*.started"))
