"""Tuning with Hydra's Optuna sweeper. It draws the values, and each trial is a job that returns its accuracy."""

import copy
import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext

from harness.cli.closing import notes_text
from harness.cli.hydra.hooks import Hooks
from harness.cli.hydra.job import Job
from harness.cli.hydra.overrides import Override, without_float_noise
from harness.cli.hydra.sweep import Sweep
from harness.cli.run import launcher_for, print_masking_warnings
from harness.cli.specs import specs_of
from harness.core.console import show
from harness.core.errors import HarnessError, described, imported
from harness.runner.job import PlannedJob
from harness.runner.plan import plan
from harness.runner.run import JobResult, failure_result
from harness.runner.session import Session, sweep_label
from harness.store.location import without_credentials

logger = logging.getLogger(__name__)

MODEL_KEYS = ("train.", "recipe", "defence", "model", "framework")


def search(sweep: Sweep, hooks: Hooks) -> None:
    space = _search_space(sweep)
    trials = _Trials(sweep, hooks)
    for job in sweep.jobs:
        planned = trials.planned(job)
        if trials.maximises and planned.request and planned.request.dataset.test.evasion:
            _require_one_rate(planned, space)
    keys = ", ".join(axis.key for axis in space)
    aim = f"{'maximise' if trials.maximises else 'minimise'} {trials.figure}"
    if not trials.maximises and any(axis.key.startswith(MODEL_KEYS) for axis in space):
        logger.warning("Warning: This looks for the weakest model. For the best, add hydra.sweeper.direction=maximize")
    if sweep.jobs[0].config["dry_run"]:
        show(f"Would run {trials.count} trials over {keys}, to {aim}.")
        return
    show(f"Running {trials.count} trials over {keys}, to {aim}.")
    folder = Path(hooks.config.hydra.sweep.dir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _sweeper(hooks, trials).sweep([_word(axis) for axis in space])
    except HarnessError:
        raise
    except Exception as error:
        cause = without_credentials(described(error))
        raise HarnessError(f"The sweeper stopped ({cause}). Check hydra.sweeper.* and the swept values.") from error
    finally:
        trials.print_best()
    logger.info(f"Wrote {folder / 'optimization_results.yaml'}")


class _Trials:
    """What the sweeper takes for its launcher. Each batch is checked whole, and then goes to the real one."""

    def __init__(self, sweep: Sweep, hooks: Hooks) -> None:
        self._sweep = sweep
        self._hooks = hooks
        self._session = Session(sweep=sweep_label())
        settings = hooks.config.hydra.sweeper
        direction = getattr(settings.direction, "name", settings.direction)
        if direction not in ("minimize", "maximize"):
            raise HarnessError("A job returns one figure. Set hydra.sweeper.direction to maximize or minimize.")
        if min(settings.n_trials, settings.n_jobs) < 1:
            raise HarnessError("hydra.sweeper.n_trials and hydra.sweeper.n_jobs must each be at least 1.")
        self.maximises = direction == "maximize"
        self.count = settings.n_trials
        self.figure = "robust accuracy" if sweep.configs.command == "evaluate" else "test accuracy"
        self._ended = 0
        self._values: list[tuple[float, Sequence[str], PlannedJob, JobResult]] = []

    def planned(self, trial: Job) -> PlannedJob:
        """Plan and check a trial, which must be one job."""
        job, *others = plan(specs_of([trial], self._session), runs_here=not self._hooks.settings.launcher).jobs
        if job.request and not job.request.attack.traits.role.is_adversarial:
            label = job.request.attack.label
            raise HarnessError(f"{label} gives no robust accuracy to tune. Choose an adversarial attack.")
        if others:
            raise HarnessError(f"A trial is one job, and these settings make {len(others) + 1}. Narrow them to one.")
        return job

    def launch(self, trials: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        returns: dict[int, JobReturn] = {}
        planned: dict[int, tuple[Job, PlannedJob]] = {}
        for number, words in enumerate(trials):
            try:
                trial = self._sweep.trial(words)
                planned[number] = trial, replace(self.planned(trial), asked=len(planned))
            except HarnessError as error:
                returns[number] = self._returned(words, None, failure_result(shlex.join(words), error))
        if planned:
            numbers = list(planned)
            composed, jobs = zip(*planned.values(), strict=True)
            for index, result in self._results(composed, jobs):
                returns[numbers[index]] = self._returned(trials[numbers[index]], jobs[index], result)
        return [returns[number] for number in range(len(trials))]

    def print_best(self) -> None:
        if not self._values:
            return
        choose = max if self.maximises else min
        value, words, job, result = choose(self._values, key=lambda trial: trial[0])
        pairs = (word.split("=", 1) for word in words)
        settings = shlex.join(f"{key}={without_float_noise(text)}" for key, text in pairs)
        show(f"Best of {len(self._values)} trials: {self.figure} {value:.1%}, with {settings}")
        if notes := notes_text([result]):
            show(notes)
        print_masking_warnings([(job, result)])

    def _results(self, composed: Sequence[Job], jobs: Sequence[PlannedJob]) -> Iterator[tuple[int, JobResult]]:
        try:
            yield from launcher_for(composed, self._hooks).run(jobs)
        except HarnessError as error:
            # A lone job raises its error, and a launcher that cannot start is no failure of a trial.
            if self._hooks.settings.launcher:
                raise
            yield 0, failure_result(jobs[0].title, error)

    def _returned(self, words: Sequence[str], job: PlannedJob | None, result: JobResult) -> JobReturn:
        self._ended += 1
        show(f"[{self._ended}/{self.count}] {result.line}")
        if job is None or result.accuracy is None:
            advice = "To go on after failed trials, raise hydra.sweeper.max_failure_rate."
            return _Failed(HarnessError(f"A trial failed. {result.text} {advice}"))
        # Where tries failed, the bound that is worse for the search counts, so that failing is never rewarded.
        value = result.accuracy[0 if self.maximises else 1]
        self._values.append((value, words, job, result))
        return JobReturn(overrides=words, status=JobStatus.COMPLETED, _return_value=value)


class _Failed(JobReturn):
    """Hydra's own would print the overrides each time that the sweeper asks for the value."""

    def __init__(self, error: Exception) -> None:
        super().__init__(status=JobStatus.FAILED, _return_value=error)

    @property  # type: ignore[misc]
    def return_value(self) -> Any:
        raise self._return_value


def _require_one_rate(job: PlannedJob, space: Sequence[Override]) -> None:
    if not job.source.settings.false_positive_rate or "model.false_positive_rate" in (axis.key for axis in space):
        raise HarnessError(
            "The best recall is that of a model that flags everything. Give all trials one "
            "model.false_positive_rate, or leave evade out."
        )


def _search_space(sweep: Sweep) -> list[Override]:
    if len(sweep.grids) > 1:
        raise HarnessError("A sweeper searches within one preset, and this command has several. Choose one experiment.")
    space = [axis for axis in sweep.grids[0].axes.values() if axis.distribution or len(axis.values) > 1]
    if not space:
        raise HarnessError(
            "The sweeper has nothing to search. Add -m and a key such as 'train.lr=interval(1e-4,1e-2)'."
        )
    for axis in space:
        if any(value.startswith(("[", "{")) for value in axis.values):
            raise HarnessError(f"Optuna cannot choose among lists, as in {axis.key}. Give that key one value.")
    return space


def _word(axis: Override) -> str:
    return f"{axis.key}={axis.distribution or ','.join(axis.values)}"


def _sweeper(hooks: Hooks, trials: _Trials) -> Any:
    # The lines of the trials say all that Optuna's and the plugin's logs would.
    imported("optuna", "optuna").logging.set_verbosity(logging.ERROR)
    logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.CRITICAL)
    config = copy.deepcopy(hooks.config)
    # Its params have joined the command line's overrides.
    config.hydra.sweeper.params = None
    config.hydra.sweep.dir = hooks.config.hydra.sweep.dir
    # The sweeper composes nothing, so it needs no config loader. The launcher that it makes is replaced.
    context = HydraContext(cast(Any, None), Callbacks())
    sweeper: Any = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=lambda _: None, config=config
    )
    sweeper.sweeper.launcher = trials
    return sweeper
