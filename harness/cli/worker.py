"""One job of a sweep in another process. The job arrives, and its ending leaves, as a file in the sweep's folder."""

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
from hydra.core.global_hydra import GlobalHydra

from harness.core.console import logging_to_stderr
from harness.core.errors import full_disk_explained
from harness.core.writing import replacing
from harness.runner.planning import Planned, prepared
from harness.runner.running import JobResult, failure_result, run_job
from harness.runner.workspace import Opened

# A store's password reaches the jobs in their environment, and so stays out of every file.
STORES_VARIABLE = "HARNESS_SWEEP_STORES"


@dataclass(frozen=True)
class Task:
    """What a launcher calls in each worker, with a job's number."""

    folder: Path
    cwd: Path
    sweep: str
    training_threads: int | None
    # To share among the workers of one machine.
    gpus: tuple[str, ...]

    def hand_over(self, planned: Sequence[Planned]) -> dict[str, str]:
        """Write the jobs. Returns the environment that they need."""
        aliases: dict[str, str] = {}
        for index, each in enumerate(planned):
            store = each.config.store
            job = each.job.with_text("store", aliases.setdefault(store, str(len(aliases)))) if store else each.job
            (self.folder / f"{index}.job").write_bytes(pickle.dumps((job, each.title)))
        return {STORES_VARIABLE: json.dumps(list(aliases))}

    def tries(self, index: int) -> int:
        return marker.stat().st_size if (marker := self.folder / f"{index}.started").exists() else 0

    def ending(self, index: int) -> JobResult | None:
        file = self.folder / f"{index}.json"
        return JobResult.model_validate_json(file.read_bytes()) if file.exists() else None

    def __call__(self, config: Any) -> None:
        index = config.job
        with (self.folder / f"{index}.started").open("a") as marker:
            marker.write(".")
        os.chdir(self.cwd)
        if multiprocessing.parent_process():
            # Ctrl-C reaches joblib's workers too. The command ends them, without a traceback from each.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        # The launcher brings its own Hydra along, beside which no job could be composed.
        GlobalHydra.instance().clear()
        opened, _ = _worker(self.folder, self.gpus)
        job, title = pickle.loads((self.folder / f"{index}.job").read_bytes())
        if alias := job.config["store"]:
            job = job.with_text("store", json.loads(os.environ[STORES_VARIABLE])[int(alias)])
        options = {"sweep": self.sweep, "training_threads": self.training_threads}
        with logging_to_stderr():
            try:
                with full_disk_explained():
                    ending = run_job(prepared(job, lambda settings: settings.workspace(opened, **options)))
            except Exception as error:
                ending = failure_result(title, error)
        with replacing(self.folder / f"{index}.json") as file:
            file.write(ending.model_dump_json().encode())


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
