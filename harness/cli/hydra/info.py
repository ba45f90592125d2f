"""What `--help`, `--cfg` and `--info` show, without any password. Comments in config files are the keys' reference."""

import io
import logging
import re
import textwrap
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf

from harness.cli.hydra.arguments import Arguments
from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.files import Configs
from harness.cli.hydra.sweep import Sweep
from harness.cli.hydra.trees import ABSENT, Tree, is_settable, value_at
from harness.core.errors import HarnessError, suggest
from harness.core.fields import leaves
from harness.core.paths import CONF
from harness.core.redaction import without_secrets
from harness.core.specs import DEFAULT_ATTACK
from harness.protocol.registry import documented_config
from harness.store.location import without_credentials


def help_text(command: str, arguments: Arguments) -> str:
    configs = Configs(command, arguments.config_dir)
    sweeps = "[-m] " if configs.sweeps else ""
    parts = [f"Usage: harness {command} {sweeps}[key=value ...] [--config-dir DIR] [--cfg job] [--info]\n\n"]
    if configs.groups:
        parts.append("Choices:\n")
        parts += [f"  {group}={'|'.join(configs.options(group))}\n" for group in configs.groups]
        parts.append("Add one to --help, as in model=file, to see its keys.\n\n")
    parts += ["Keys and their defaults:\n\n", _documented_keys(CONF / f"{command}.yaml")]
    chosen = {"attack": DEFAULT_ATTACK} | {
        typed.key: configs.option_in(typed.key, typed.values[0])
        for typed in arguments.overrides
        if typed.values and typed.key in configs.groups
    }
    for group in ("dataset", "model", "attack"):
        if group in configs.groups and group in chosen:
            parts.append(f"{group}:  # of {group}={chosen[group]}\n")
            file = configs.option(group, chosen[group])
            text = documented_config(file.stem) if file.parent == CONF / "attack" else _documented_keys(file)
            for line in text.splitlines(keepends=True):
                if line.strip() and is_settable(f"{group}.{line.partition(':')[0]}"):
                    parts.append(f"  {line}")
    return "".join(parts)


def _documented_keys(path: Path) -> str:
    """The text of a config file, and of the top-level ones that it includes."""
    text = path.read_text(encoding="utf-8")
    parts = [re.sub(r"defaults:\n(  - .*\n)+\n", "", text)]
    for entry in yaml.safe_load(text).get("defaults", []):
        if not isinstance(entry, str):
            continue
        name, _, package = entry.strip("/").partition("@")
        if (CONF / f"{name}.yaml").exists():
            inner = _documented_keys(CONF / f"{name}.yaml")
            parts.append(inner if package in ("", "_here_") else f"{package}:\n{textwrap.indent(inner, '  ')}")
    return "".join(parts)


def config_text(sweep: Sweep, part: str, package: str | None) -> str:
    """Return one YAML document for each job. `part` is job, hydra or all."""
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
