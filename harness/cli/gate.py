"""harness gate"""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from harness.analysis.datasets import Data
from harness.analysis.document import unknown_notes
from harness.analysis.evidence import Evidence
from harness.analysis.gate import Check, gate_checks, overall
from harness.analysis.gathering import gather
from harness.analysis.selection import Catalogue
from harness.api.comparison import checked_report_path, write_report
from harness.cli.arguments import quote
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import Configs, Job, single
from harness.cli.schema import DatasetConfig
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.report.tables import Table, percent_bounds
from harness.report.text import plain_table, warning_text
from harness.runner.workspace import Opened, Workspace
from harness.store.base import Store
from harness.store.logged_models import is_logged_model
from harness.store.models import model_named

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}
ATTACK_FOR_FILES = "pgd"
MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".onnx")


def _fraction(value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError("it should be a fraction from 0 to below 1, such as 0.02 for two points")
    return value


class GateConfig(ComparingConfig):
    baseline: str
    candidate: str
    max_drop: Annotated[float, AfterValidator(_fraction)]
    model: dict[str, Any]
    dataset: DatasetConfig | None = None


def run(sweep: list[Job]) -> int:
    job = single(sweep)
    config = job.settings(GateConfig)
    paths = [checked_report_path(path, [".json"]) for path in config.out]
    workspace, names = config.workspace(Opened()), [config.baseline, config.candidate]
    files = [each for each in names if _is_saved_model(each, workspace.store)]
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

    def both_models(catalogue: Catalogue) -> Evidence:
        baseline, candidate = map(catalogue.one_model, names)
        if baseline.hash == candidate.hash:
            raise HarnessError(
                f"{baseline.name} and {candidate.name} are the same model, so the gate would prove nothing. "
                "Set candidate to the new model; `harness list` shows them all."
            )
        return gather(catalogue, [baseline, candidate], config.attacks, config.protocol, data)

    evidence = config.gathered(job, workspace, both_models, common=False)
    if not evidence.columns:
        raise HarnessError("Neither model has met an attack. Add one, as in 'attacks=[pgd]' fill=true.")
    checks = gate_checks(evidence, config.max_drop)
    verdict = overall(checks)
    for path in paths:
        report = {
            "verdict": verdict,
            "baseline": evidence.models[0].name,
            "candidate": evidence.models[1].name,
            "max_drop": config.max_drop,
            "samples": evidence.prefix,
            "checks": [asdict(check) for check in checks],
        }
        write_report(path, json.dumps(report, indent=2) + "\n")
    print(_table(evidence, checks), *_notes(evidence, checks), sep="\n")
    limit = f"{100 * config.max_drop:g} points"
    if verdict == "inconclusive":
        remedies = (_remedy(check, evidence) for check in checks if check.verdict == verdict)
        print(f"\nINCONCLUSIVE: a drop beyond {limit} can be neither ruled out nor shown.", *remedies, sep="\n  ")
    else:
        print(f"\nPASS: every drop is within {limit}." if verdict == "pass" else f"\nFAIL: a drop is beyond {limit}.")
    return EXIT_CODES[verdict]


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


def _table(evidence: Evidence, checks: list[Check]) -> str:
    baseline, candidate = evidence.models
    rows = [
        [
            check.metric,
            percent_bounds(check.baseline_bounds),
            percent_bounds(check.candidate_bounds),
            percent_bounds(check.drop_bounds, check.interval),
            check.verdict,
        ]
        for check in checks
    ]
    caption = f"Accuracy in % on the same {evidence.prefix} samples, clean errors included, with 95% intervals."
    table = Table("Gate", ["check", "baseline", "candidate", "drop", "verdict"], rows, caption)
    return f"Baseline {baseline.name}, candidate {candidate.name}\n\n{plain_table(table)}"


def _notes(evidence: Evidence, checks: list[Check]) -> list[str]:
    notes = unknown_notes(evidence)
    notes += [
        f"{check.metric}: the baseline is at 0%, so nothing can drop."
        for check in checks
        if not check.baseline_bounds[1]
    ]
    if evidence.prefix < evidence.samples_wanted:
        notes.append(f"The runs share only {evidence.prefix} of {evidence.samples_wanted} samples; see fill=true.")
    warnings = [warning_text(doubt.check, doubt.message, command) for doubt, command in evidence.doubts]
    return [f"Note: {note}" for note in notes + evidence.notes] + warnings


def _remedy(check: Check, evidence: Evidence) -> str:
    test_size = evidence.first_run.test_size
    if check.masked:
        return f"{check.metric}: every attack on the candidate is in doubt. Run the warnings' attacks on both models."
    if check.attacks_failed:
        return (
            f"{check.metric}: an attack failed on some samples, as the notes say. "
            "Gate on one that runs on both models, with attacks=[...] fill=true."
        )
    if check.nan_outputs:
        return f"{check.metric}: the drop depends on the samples with NaN outputs. Fix the model that gives them."
    if check.samples_needed and check.samples_needed <= test_size:
        return f"{check.metric}: more samples should settle it. Add protocol.samples={check.samples_needed} fill=true."
    if evidence.prefix < test_size:
        return (
            f"{check.metric}: the drop is close to max_drop. Try protocol.samples=all fill=true, or another max_drop."
        )
    enough = f"{check.interval[1] + 0.0005:.3f}"
    return f"{check.metric}: all {test_size} test samples are in use. It takes a larger test set, or max_drop={enough}."
