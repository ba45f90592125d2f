"""What Hydra does around jobs: callbacks, `env_set`, and output folders for those who ask for them."""

import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobReturn, env_override, run_job, setup_globals
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.job import Job
from harness.cli.hydra.sweep import Sweep
from harness.cli.hydra.trees import literal
from harness.core.errors import HarnessError
from harness.models.identity.user_code import importing_from
from harness.store.location import without_credentials

if TYPE_CHECKING:
    from harness.runner.run import JobResult


@dataclass(frozen=True)
class JobHook:
    """Hydra's part of one job. It goes with the job to the process that runs it."""

    config: DictConfig
    # Where the callbacks' modules are looked for.
    code_folders: tuple[Path, ...]

    def callbacks(self) -> Callbacks:
        setup_globals()
        try:
            with importing_from(self.code_folders):
                return Callbacks(self.config)
        except Exception as error:
            # Hydra puts what it could not find on a line of its own.
            cause = " ".join(str(error.__cause__ or error).split())[:300]
            raise HarnessError(
                f"A callback under hydra.callbacks cannot be built ({cause}). Check its _target_ and arguments. "
                "Its module may lie in the --config-dir or in the current folder."
            ) from error

    def run(self, work: Callable[[], "JobResult"], callbacks: Callbacks) -> tuple["JobResult | Exception", JobReturn]:
        """The job's result or error, and what Hydra has told the callbacks of it."""
        working_folder = Path.cwd()
        outcomes: list[JobResult | Exception] = []

        def task(config: DictConfig) -> float | None:
            try:
                # Even with hydra.job.chdir, so that relative paths mean what they did when they were typed.
                with chdir(working_folder):
                    result = work()
            except Exception as error:
                outcomes.append(error)
                raise
            outcomes.append(result)
            return result.accuracy[0] if result.accuracy else None

        is_sweep = self.config.hydra.mode == RunMode.MULTIRUN
        folder_key, subfolder_key = ("hydra.sweep.dir", "hydra.sweep.subdir") if is_sweep else ("hydra.run.dir", None)
        # Running a job needs no config loader.
        context = HydraContext(cast(Any, None), callbacks)
        try:
            with hydra_errors_explained():
                returned = run_job(task, self.config, folder_key, subfolder_key, context, configure_logging=False)
        except OSError as error:
            raise HarnessError(
                f"Cannot write Hydra's folder {error.filename} ({error.strerror}). Set another as {folder_key}."
            ) from error
        return outcomes[0], returned


class Hooks:
    """Hydra's part of a whole command."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self.settings = settings = sweep.hydra
        self._is_sweep = bool(sweep.multirun or len(sweep.jobs) > 1 or settings.launcher or settings.searches)
        self._folder_key = "sweep.dir" if self._is_sweep else "run.dir"
        # Hydra's copies of the config are written only where the user has said where they go.
        self._keeps_config = bool({self._folder_key, "output_subdir"} & settings.changed)
        self._has_folder = self._keeps_config or settings.has_callbacks or settings.searches
        self._jobs_begun = 0
        self._last_return: JobReturn | None = None

    @cached_property
    def config(self) -> DictConfig:
        """The first job's config, which stands for the command."""
        return self._config_of(self._sweep.jobs[0], 0)

    @contextmanager
    def around_command(self, *, dry_run: bool) -> Iterator[None]:
        if not (self.settings.has_hooks or self.settings.searches):
            yield
            return
        with hydra_errors_explained():
            environment = cast(dict[str, str], OmegaConf.to_container(self.config.hydra.job.env_set, resolve=True))
        # Libraries read variables such as CUDA_VISIBLE_DEVICES on import, which comes before the first job.
        with env_override(environment):
            callbacks = self._callbacks
            if dry_run:
                yield
                return
            about: dict[str, Any] = {"config": self.config, "config_name": self._sweep.configs.command}
            (callbacks.on_multirun_start if self._is_sweep else callbacks.on_run_start)(**about)
            try:
                yield
            finally:
                if self._is_sweep:
                    callbacks.on_multirun_end(**about)
                else:
                    callbacks.on_run_end(**about, job_return=self._last_return)
                self._remove_empty_folders()

    def for_next_job(self, job: Job) -> JobHook | None:
        """Return the next job's hook, or None if Hydra has nothing to do. These calls number the jobs."""
        if not self.settings.has_hooks:
            return None
        self._jobs_begun += 1
        config = self._config_of(job, self._jobs_begun - 1)
        # Hydra and the launchers write this config to files.
        hydra = config.hydra
        words = cast(list[str], OmegaConf.to_container(hydra.overrides.hydra))
        hydra.overrides.hydra = list(map(without_credentials, words))
        if "storage" in hydra.sweeper:
            hydra.sweeper.storage = None
        return JobHook(config, self._code_folders)

    def run_here(self, hook: JobHook, work: Callable[[], "JobResult"]) -> "JobResult":
        outcome, self._last_return = hook.run(work, self._callbacks)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @property
    def _code_folders(self) -> tuple[Path, ...]:
        return tuple(folder for folder in (self._sweep.configs.folder, Path.cwd()) if folder)

    @cached_property
    def _callbacks(self) -> Callbacks:
        return JobHook(self.config, self._code_folders).callbacks()

    def _config_of(self, job: Job, number: int) -> DictConfig:
        config = job.with_hydra(self.settings.composed)
        hydra = config.hydra
        hydra.mode = RunMode.MULTIRUN if self._is_sweep else RunMode.RUN
        hydra.job.num, hydra.job.id = number, str(number)
        if not self._keeps_config:
            hydra.output_subdir = None
        if not self._has_folder:
            hydra.run.dir = hydra.sweep.dir = hydra.sweep.subdir = "."
        elif "config" in vars(self):
            # The default holds the time, and all jobs share the folder that the first one got.
            OmegaConf.update(hydra, self._folder_key, literal(OmegaConf.select(self.config.hydra, self._folder_key)))
        return config

    def _remove_empty_folders(self) -> None:
        """Remove the folders that Hydra made by default, for callbacks that then wrote nothing."""
        if not self._has_folder or self._folder_key in self.settings.changed:
            return
        folder = Path(OmegaConf.select(self.config.hydra, self._folder_key))
        for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
            with suppress(OSError):
                os.removedirs(path)
