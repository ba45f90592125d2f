"""harness gate"""

import os
from pathlib import Path
from typing import Any

from harness.analysis.datasets import Data
from harness.analysis.gate import GateRequest
from harness.api.gate import GATE_SUFFIXES, run_gate
from harness.cli.arguments import quote
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import Configs, Job, single
from harness.cli.schema import DatasetConfig
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.report.files import checked_report_path
from harness.runner.workspace import Opened, Workspace
from harness.store.base import Store
from harness.store.logged_models import is_logged_model
from harness.store.models import model_named

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}
ATTACK_FOR_FILES = "pgd"
MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".onnx")


class GateConfig(ComparingConfig, GateRequest):
    model: dict[str, Any]
    dataset: DatasetConfig | None = None


def run(sweep: list[Job]) -> int:
    job = single(sweep)
    config = job.settings(GateConfig)
    paths = [checked_report_path(path, GATE_SUFFIXES) for path in config.out]
    workspace = config.workspace(Opened())
    names = [config.baseline, config.candidate]
    files = [name for name in names if _is_saved_model(name, workspace.store)]
    dataset = workspace.dataset(config.dataset.source) if config.dataset else None
    if files:
        if not config.dataset:
            raise HarnessError(f"To evaluate {files[0]}, name the test data: dataset=mnist, or dataset.path=FILE.")
        # The user has asked for a verdict on these files, and no other command would compute it.
        config = config.model_copy(update={"fill": True, "attacks": config.attacks or (ATTACK_FOR_FILES,)})
        for file in files:
            names[names.index(file)], dataset = _stored(job, workspace, file)
    elif typed := [key for key in job.overrides if key.startswith("model.")]:
        raise HarnessError(f"{typed[0]} describes a model's file, and both models are stored ones. Leave it out.")
    data = Data(dataset.name, dataset.source) if dataset else None
    request = config.model_copy(update={"baseline": names[0], "candidate": names[1]})
    with config.gaps_explained():
        result = run_gate(workspace.store, request, data, config.filler(job, workspace))
    for path in paths:
        result.write(path)
    print(result)
    return EXIT_CODES[result.verdict]


def _is_saved_model(text: str, store: Store) -> bool:
    """A stored name wins. What looks like a file is one even if it is missing, so that the error says so."""
    path = Path(text).expanduser()
    looks_so = is_logged_model(text) or path.suffix.lower() in MODEL_SUFFIXES or os.path.exists(path)  # noqa: PTH110 (never raises)
    return looks_so and not model_named(store, text)


def _stored(job: Job, workspace: Workspace, file: str) -> tuple[str, Dataset]:
    """The model's name, and the data as it takes it, which may be with a fourth channel."""
    from harness.runner.models import ensure_model
    from harness.runner.planning import prepared

    overrides = {key: value for key, value in job.overrides.items() if key.startswith(("dataset", "model."))}
    option, key = ("python", "model.weights") if "model.factory" in overrides else ("file", "model.path")
    overrides |= {"model": option, key: quote(file)}
    configs = Configs("train", job.configs.folder)
    planned = prepared(Job(configs, overrides, configs.resolve(overrides)), lambda config: workspace)
    return ensure_model(workspace, planned.wanted)[0].name, planned.wanted.dataset
