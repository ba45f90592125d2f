"""harness gate"""

from typing import Any

from pydantic import ValidationError

from harness.analysis.datasets import Data
from harness.analysis.gate import GateRequest
from harness.api.gate import GATE_SUFFIXES, run_gate
from harness.api.model_paths import is_saved_model, saved_model_settings, settings_for
from harness.cli.comparing import SettlingConfig
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.cli.schema import DatasetConfig
from harness.core.console import show
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, invalid_setting
from harness.core.origin import SavedModel
from harness.core.serving import is_url
from harness.core.source import DataSource
from harness.core.specs import DEFAULT_ATTACK, ModelRequest, Spec
from harness.report.files import checked_report_path
from harness.runner.workspace import Opened, Workspace

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}


class GateConfig(SettlingConfig, GateRequest):
    model: dict[str, Any]
    dataset: DatasetConfig | None = None


def run(sweep: list[Job]) -> int:
    job = single(sweep)
    config = job.settings(GateConfig)
    paths = [checked_report_path(path, GATE_SUFFIXES) for path in config.out]
    workspace = config.workspace(Opened())
    names = [config.baseline, config.candidate]
    files = [name for name in names if is_saved_model(name, workspace.store)]
    dataset = workspace.dataset(config.dataset.source) if config.dataset else None
    if files:
        if not config.dataset:
            # A URL has not been checked for a password yet.
            model = "a served model" if is_url(files[0]) else files[0]
            raise HarnessError(f"To evaluate {model}, name the test data: dataset=mnist, or dataset.path=FILE.")
        for file in files:
            settings = settings_for(file, config.model, files)
            names[names.index(file)], dataset = _stored(file, settings, config.dataset.source, workspace)
        # The user has asked for a verdict on these files, and no other command would compute it.
        config = config.model_copy(update={"fill": True, "attacks": config.attacks or (DEFAULT_ATTACK,)})
    elif typed := [key for key in job.overrides if key.startswith("model.")]:
        raise HarnessError(f"{typed[0]} describes a model's file, and both models are stored ones. Leave it out.")
    data = Data(dataset.name, dataset.source) if dataset else None
    request = config.model_copy(update={"baseline": names[0], "candidate": names[1]})
    with config.gaps_explained():
        result = run_gate(workspace.store, request, data, config.filler(job, workspace), settle=config.settle)
    for path in paths:
        result.write(path)
    show(result)
    return EXIT_CODES[result.verdict]


def _stored(file: str, settings: dict[str, Any], data: DataSource, workspace: Workspace) -> tuple[str, Dataset]:
    """The model's name in the store, and the data as the model takes it."""
    # Gating stored models needs no torch.
    from harness.runner.job import plan_job
    from harness.runner.models.stored import ensure_model

    try:
        saved = SavedModel(**saved_model_settings(file, settings))
    except ValidationError as error:
        raise invalid_setting(error, "model.") from error
    job = plan_job(Spec(model=ModelRequest(source=saved), data=data), workspace)
    model, _ = ensure_model(workspace, job.model)
    return model.name, job.dataset
