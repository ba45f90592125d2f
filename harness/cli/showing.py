"""What `--cfg` and `--info` show, without any password."""

import io
import logging
from contextlib import redirect_stdout
from typing import Any, cast

import yaml
from omegaconf import OmegaConf

from harness.cli.composing import Sweep
from harness.cli.hydra_errors import hydra_errors_explained
from harness.cli.trees import ABSENT, Tree, value_at
from harness.core.errors import HarnessError, suggest
from harness.core.fields import leaves
from harness.core.redaction import without_secrets
from harness.store.location import without_credentials


def config_text(sweep: Sweep, part: str, package: str | None) -> str:
    """One YAML document for each job. `part` is job, hydra or all."""
    hydra = {} if part == "job" else {"hydra": _hydra_settings(sweep)}
    documents = [hydra] if part == "hydra" else [job.shown_config | hydra for job in sweep.jobs]
    shown = documents if package in (None, "_global_") else [value_at(tree, str(package)) for tree in documents]
    if all(document is ABSENT for document in shown):
        raise HarnessError(
            f"There is no --package {package}. {suggest(str(package), [*documents[0], *leaves(documents[0])])}"
        )
    dumped = (yaml.safe_dump(tree, sort_keys=False, allow_unicode=True) for tree in shown if tree is not ABSENT)
    return "---\n".join(text.removesuffix("...\n") for text in dumped)


def info_text(sweep: Sweep, topic: str | None) -> str:
    """Hydra's own account of how it composes the first job."""
    job, configs = sweep.jobs[0], sweep.hydra.configs
    choices = tuple((dict(job.choices) | dict(sweep.hydra.choices)).items())
    values = [f"++{key}={value}" for key, value in job.overrides.items() if key not in configs.groups]
    # Hydra prints through a handler that it adds to the root logger.
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    try:
        with hydra_errors_explained(), configs.hydra() as hydra, redirect_stdout(io.StringIO()) as text:
            hydra.show_info(str(topic), configs.command, [*configs.words(choices), *values])
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
    return without_secrets(without_credentials(text.getvalue()))


def _hydra_settings(sweep: Sweep) -> Tree:
    node = sweep.hydra.composed.hydra
    settings = cast(dict[str, Any], OmegaConf.to_container(node, enum_to_str=True))
    # These are the texts of Hydra's --help, which the harness does not show.
    del settings["help"], settings["hydra_help"]
    return _without_credentials(settings)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_credentials(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_credentials(item) for item in value]
    return without_credentials(value) if isinstance(value, str) else value
