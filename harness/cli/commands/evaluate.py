"""The commands train and evaluate. What the settings and paths alone show to be wrong is found before torch loads."""

import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from harness.cli.hydra.grid import GROUPS_WITH_CODE
from harness.cli.hydra.hooks import Hooks
from harness.cli.hydra.job import Job
from harness.cli.hydra.sweep import Sweep
from harness.cli.imports import lasting_imports
from harness.cli.schema import SCHEMAS
from harness.core.errors import HarnessError, suggest
from harness.core.origin import SavedModel
from harness.models.loaders.bundle import factory_model, saved_model
from harness.store import import_mlflow
from harness.store.mlflow.logged_models import is_logged_model

logger = logging.getLogger(__name__)


def evaluate(sweep: Sweep) -> None:
    _require_valid(sweep.jobs)
    hooks = Hooks(sweep)
    with hooks.around_command(dry_run=sweep.jobs[0].config["dry_run"]):
        if sys.stderr.isatty():
            # That takes some seconds, in which a silent command would seem to hang. A log needs no such line.
            logger.info("Loading the frameworks and checking the jobs...")
        # A user's callback is loaded by now, and may hold a file that only the last collection closes.
        with nullcontext() if hooks.settings.has_callbacks else lasting_imports():
            # These import torch, which takes seconds and reads the environment that the hooks have just set.
            from harness.cli.run import run_sweep
            from harness.cli.tuning import search
            from harness.models.threads import sharing_cores

            import_mlflow()
        with sharing_cores():
            if sweep.hydra.searches:
                search(sweep, hooks)
            else:
                run_sweep(sweep.jobs, hooks)


def _require_valid(jobs: Sequence[Job]) -> None:
    checked: set[str] = set()
    for job in jobs:
        config = job.settings(SCHEMAS[job.configs.command])
        _require_known_arguments(job)
        _require_paths(job)
        if config.model.is_users and repr(config.model) not in checked:
            checked.add(repr(config.model))
            _require_model_files(config.model)


def _require_known_arguments(job: Job) -> None:
    """The schema lets any key through for the user's own attack or defence, and so a preset's mistakes too."""
    if not job.configs.is_users("experiment", dict(job.choices).get("experiment", "")):
        return
    chosen = job.configs.composed(job.choices).hydra.runtime.choices
    for group in GROUPS_WITH_CODE:
        if group not in job.config or job.configs.is_users(group, chosen[group]):
            continue
        settings = job.config[group]
        built_in = job.configs.tree(((group, chosen[group]),))[group]
        unknown = [str(key) for key in settings if key not in (*built_in, "stop_early")]
        if unknown and settings.get("_target_") == built_in.get("_target_"):
            owner = f" for {chosen[group]}" if group == "attack" else ""
            advice = suggest(unknown[0], built_in.keys() - {"_target_"})
            raise HarnessError(f"There is no setting {group}.{unknown[0]}{owner}. {advice}")


def _require_paths(job: Job) -> None:
    for group, key in (("dataset", "path"), ("dataset", "published"), ("attack", "published")):
        path = job.config.get(group, {}).get(key)
        if isinstance(path, str) and not Path(path).expanduser().exists():
            content = "your test data" if key == "path" else "the folder of CIFAR-10-C or ImageNet-C"
            raise HarnessError(
                f"There is no file or folder {Path(path).expanduser().absolute()}. Set {group}.{key} to {content}."
            )


def _require_model_files(model: SavedModel) -> None:
    """Each of these raises the error that says what is missing, and loads nothing."""
    if model.name == "python" and model.factory:
        factory_model(model.factory, model.weights)
    elif model.name == "file" and model.path and not is_logged_model(model.path):
        path = Path(model.path).expanduser()
        if not path.exists():
            saved_model(path)
