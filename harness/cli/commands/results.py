"""The commands that turn stored runs into results. Each passes its keys to the public function, and prints."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

import harness
from harness.analysis.diff import SIDES
from harness.analysis.select.gaps import MissingEvidence
from harness.api.arguments import is_stored_name, output_paths, store_at
from harness.api.card import CARD_SUFFIXES, card_stem
from harness.api.diff import PICTURE_SUFFIXES
from harness.api.gate import GATE_SUFFIXES
from harness.cli.hydra.job import Job
from harness.cli.schema import DatasetConfig
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.core.serving import is_url
from harness.core.specs import AttackSpec
from harness.report.files import RANKING_SUFFIXES

logger = logging.getLogger(__name__)

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}


class _Keys(Settings):
    """The keys that a command reads itself. The public function checks the others."""

    model_config = ConfigDict(extra="allow")

    store: str | None
    out: tuple[str, ...]
    name: str = ""
    fill: bool = False
    settle: bool = False
    save: bool = False
    details: bool = False


class _GateKeys(_Keys):
    baseline: str
    candidate: str
    dataset: DatasetConfig | None = None


def aggregate(job: Job) -> None:
    with keywords_of(job) as arguments:
        paths, details = output_paths(arguments.pop("out"), RANKING_SUFFIXES), arguments.pop("details")
        rates = arguments["table"]
        if rates and Path(str(rates)).expanduser().resolve() in map(Path.resolve, paths):
            raise HarnessError(f"out={rates} would overwrite the table. Choose another name.")
        comparison = harness.compare(**arguments)
    for path in paths:
        comparison.write(path)
    show(comparison.text(details=details))
    if paths:
        logger.info(f"Wrote {', '.join(map(str, paths))}.")


def gate(job: Job) -> int:
    config = job.settings(_GateKeys)
    with keywords_of(job) as arguments:
        paths, settings = output_paths(arguments.pop("out"), GATE_SUFFIXES), arguments.pop("model")
        store = store_at(arguments.pop("store"), arguments.pop("mlflow_experiment"))
        files = [key for key in SIDES if not is_stored_name(arguments[key], store)]
        data = config.dataset.source if config.dataset else None
        if files and not data:
            # A URL has not been checked for a password yet.
            model = "a served model" if is_url(arguments[files[0]]) else arguments[files[0]]
            raise HarnessError(f"To evaluate {model}, name the test data: dataset=mnist, or dataset.path=FILE.")
        if not files and (typed := [key for key in job.overrides if key.startswith("model.")]):
            raise HarnessError(f"{typed[0]} describes a model's file, and both models are stored ones. Leave it out.")
        own = {key: {name: value for name, value in settings.pop(key).items() if value is not None} for key in SIDES}
        if stored := [key for key in SIDES if own[key] and key not in files]:
            raise HarnessError(
                f"The {stored[0]} is stored with its threshold. Give its file, or leave model.{stored[0]}.* out."
            )
        arguments |= {"attacks": arguments["attacks"] or None, "dataset": None if files else data}
        if files:
            without_point = settings | {"threshold": None, "false_positive_rate": None}
            by_file = {key: without_point | own[key] if own[key] else settings for key in files}
            arguments |= {"x": data, "model_settings": by_file}
        result = harness.gate(store=store, **arguments)
    for path in paths:
        result.write(path)
    show(result)
    return EXIT_CODES[result.verdict]


def card(job: Job) -> None:
    with keywords_of(job) as arguments:
        paths, name = output_paths(arguments.pop("out"), CARD_SUFFIXES), arguments.pop("name")
        store = store_at(arguments.pop("store"), arguments.pop("mlflow_experiment"))
        store.require()
        if not is_stored_name(name, store):
            raise HarnessError("name is a file or URL, and no stored model. Run `harness evaluate` on that first.")
        result = harness.card(name, store=store, **arguments)
    if not paths:
        paths = output_paths([f"{card_stem(result.name)}.card{suffix}" for suffix in CARD_SUFFIXES], CARD_SUFFIXES)
    for path in paths:
        result.write(path)
    show(result)
    show(f"Wrote {', '.join(map(str, paths))}.")
    if result.run_id:
        show(f"Logged as run {store.short_name(result.run_id)}.")


def export(job: Job) -> None:
    with keywords_of(job) as arguments:
        if not arguments["out"]:
            raise HarnessError("Name the file to write, as in out=examples.npz for images, or else out=examples.jsonl.")
        _show(harness.export(**arguments), arguments["out"])


def diff(job: Job) -> None:
    with keywords_of(job) as arguments:
        if "pictures" in job.overrides and not any(out.lower().endswith(PICTURE_SUFFIXES) for out in arguments["out"]):
            raise HarnessError("pictures applies to .png and .html files. Add out=diff.html, or leave it out.")
        _show(harness.diff(**arguments), arguments["out"])


def table(job: Job) -> None:
    with keywords_of(job) as arguments:
        _show(harness.table(**arguments), arguments["out"])


@contextmanager
def keywords_of(job: Job) -> Iterator[dict[str, Any]]:
    """Give the block the job's keys as keywords, and add what only a command knows to its error on missing evidence."""
    arguments = job.settings(_Keys).model_dump(exclude_unset=True)
    if arguments.get("settle") and not arguments["fill"] and "fill" in job.overrides:
        raise HarnessError("settle=true attacks more samples, which fill=false forbids. Leave one of them out.")
    protocol = arguments.pop("protocol")
    arguments |= {"samples": protocol["samples"], "repeats": protocol["repeats"], "protocol_seed": protocol["seed"]}
    if job.configs.folder:
        arguments["user_attacks"] = partial(_attack_in, job.configs.folder)
    try:
        yield arguments
    except MissingEvidence as missing:
        advice = "" if any(gap.needs_python for gap in missing.gaps) else "\nOr add fill=true."
        raise HarnessError(missing.explained(arguments["data_dir"]) + advice) from missing


def _attack_in(folder: Path, attack: AttackSpec) -> AttackSpec:
    # This imports torch, which reading stored runs does not need.
    from harness.cli.specs import attack_from_folder

    return attack_from_folder(attack, folder)


def _show(result: object, written: Sequence[str]) -> None:
    show(result)
    if written:
        show(f"\nWrote {', '.join(str(Path(path).expanduser()) for path in written)}.")
