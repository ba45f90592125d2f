"""The command audit. It passes its keys to the public function, and prints the answer."""

from typing import Any

from pydantic import ConfigDict

import harness
from harness.api.arguments import is_stored_name, matching_models, store_at
from harness.cli.commands.results import keywords_of
from harness.cli.hydra.job import Job
from harness.cli.schema import DatasetConfig
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.core.source import FILE


class _Keys(Settings):
    model_config = ConfigDict(extra="allow")

    models: tuple[str, ...]
    details: bool
    dataset: DatasetConfig | None = None


def audit(job: Job, started: float) -> None:
    config = job.settings(_Keys)
    if not config.models:
        raise HarnessError("Name the models and their data, as in 'models=[old.pt2,new.pt2]' dataset.path=test.npz.")
    with keywords_of(job) as arguments:
        store = store_at(arguments.pop("store"), arguments.pop("mlflow_experiment"))
        are_stored = all(
            is_stored_name(model, store) for pattern in config.models for model in matching_models(pattern, store)
        )
        if not (config.dataset or are_stored):
            raise HarnessError("Name the test data: dataset.path=FILE, or a dataset such as dataset=mnist.")
        model_settings = _typed(job, "model", arguments.pop("model"))
        if are_stored and model_settings:
            raise HarnessError(
                f"model.{min(model_settings)} describes a model's file, and all are stored. Leave it out."
            )
        data, _ = arguments.pop("dataset", None), arguments.pop("details")
        if config.dataset and config.dataset.name == FILE and config.dataset.path:
            # No key has named the domain.
            arguments["data_settings"] = _typed(job, "dataset", data)
            arguments["x"] = arguments["data_settings"].pop("path", config.dataset.path)
        elif config.dataset:
            arguments["x"] = config.dataset.source
        arguments["attack_settings"] = _typed(job, "attack", arguments.pop("attack"))
        arguments["attacks"] = arguments["attacks"] or None
        comparison = harness.audit(store=store, model_settings=model_settings, started=started, **arguments)
    show(comparison.text(details=config.details))


def _typed(job: Job, section: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the section's keys that the command line sets."""
    typed = {key.split(".")[1] for key in job.overrides if key.startswith(f"{section}.")}
    return {key: value for key, value in settings.items() if key in typed and value is not None}
