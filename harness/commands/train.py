"""harness train"""

import time
from collections.abc import Sequence

from harness.commands.composing import Job
from harness.commands.schema import TrainConfig
from harness.jobs.train import architecture_of, ensure_model, require_same_model
from harness.jobs.workspace import Workspace
from harness.models.recipe import ModelSpec
from harness.store.client import Store
from harness.store.models import model_named, model_trained_as


def run(sweep: list[Job]) -> None:
    configs = [job.settings(TrainConfig) for job in sweep]
    for config, workspace in zip(configs, checked_workspaces(configs), strict=True):
        model = ensure_model(workspace, config.model_name, config.spec, config.tags)
        print(f"{model.name}: test accuracy {model.facts['test_accuracy']:.2%}, run {model.run_id}", flush=True)


def checked_workspaces(configs: Sequence[TrainConfig]) -> list[Workspace]:
    """Find what would stop any job of the sweep, before the first one writes to the store."""
    stores: dict[str | None, Store] = {}
    label = {"sweep": time.strftime("sweep %Y-%m-%d %H:%M:%S")} if len(configs) > 1 else {}
    workspaces = [config.workspace(stores, **label) for config in configs]
    for config, workspace in zip(configs, workspaces, strict=True):
        architecture_of(workspace, config.spec)
        workspace.store.require_writable()
    named: dict[tuple[str | None, str], ModelSpec] = {}
    for config, workspace in zip(configs, workspaces, strict=True):
        name, spec = config.model_name, config.spec
        if (config.store, name) not in named:
            stored = model_named(workspace.store, name)
            named[config.store, name] = stored.spec if stored else spec
            if not stored and not model_trained_as(workspace.store, spec):
                len(workspace.dataset(spec).train)
        require_same_model(name, named[config.store, name], spec)
        len(workspace.dataset(spec).test)
        if config.device != "auto":
            workspace.device_for(spec)
    return workspaces
