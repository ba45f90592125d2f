"""What `--help`, `--cfg` and `--info` show, without any password."""

import io
import logging
import shutil
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, cast

import yaml
from omegaconf import OmegaConf

from harness.cli.hydra.arguments import Arguments
from harness.cli.hydra.descriptions import GROUPS_WITH_KEYS, Key, attack_classes, heading_of, keys_in
from harness.cli.hydra.errors import hydra_errors_explained
from harness.cli.hydra.files import Configs
from harness.cli.hydra.sweep import Sweep
from harness.cli.hydra.trees import ABSENT, Tree, value_at
from harness.core.errors import HarnessError, suggest
from harness.core.fields import leaves
from harness.core.paths import CONF
from harness.core.redaction import without_secrets
from harness.core.specs import DEFAULT_ATTACK
from harness.store.location import without_credentials

NAME_WIDTH = 24


def help_text(command: str, arguments: Arguments) -> str:
    configs = Configs(command, arguments.config_dir)
    sweeps = "[-m] " if configs.sweeps else ""
    parts = [f"Usage: harness {command} {sweeps}[key=value ...] [--config-dir DIR] [--cfg job] [--info]"]
    if configs.groups:
        choices = [_wrapped(", ".join(configs.options(group)), group) for group in configs.groups]
        parts.append("\n".join(["Choices (add one to --help, as in dataset=text, to see its keys):", *choices]))
    parts.append(_section("Keys:", keys_in(CONF / f"{command}.yaml")))
    chosen = {"attack": DEFAULT_ATTACK} | {
        typed.key: configs.option_in(typed.key, typed.values[0])
        for typed in arguments.overrides
        if typed.values and typed.key in configs.groups
    }
    for group, option in configs.choices(chosen):
        file, title = configs.option(group, option), f"{group}={option}"
        if configs.is_users(group, option):
            parts.append(f"{title}:\n{textwrap.indent(file.read_text(encoding='utf-8-sig').rstrip(), '  ')}")
        elif group == "attack":
            shared, classes = attack_classes(option)
            parts += [_section(f"{title}:", shared)] if shared else []
            for each in classes:
                data = f" on {each.domain}s" if each.domain else ""
                parts.append(_section(f"{title}{data}: {each.summary}", each.keys))
        else:
            parts.append(_section(f"{title}: {heading_of(file)}", keys_in(file) if group in GROUPS_WITH_KEYS else []))
    return "\n\n".join(parts)


def _section(heading: str, keys: Sequence[Key]) -> str:
    rows = []
    for key in keys:
        default = {"": "", "required": " Required."}.get(key.default, f" Default: {key.default}.")
        rows.append(_wrapped(key.meaning + default, key.name))
    return "\n".join([_wrapped(heading), *rows])


def _wrapped(text: str, name: str = "") -> str:
    """Return Markdown as plain lines that fit the terminal, in a column beside the name if there is one."""
    return textwrap.fill(
        text.replace("`", ""),
        max(shutil.get_terminal_size((120, 0)).columns, 60),
        initial_indent=name and f"  {name:<{NAME_WIDTH}}  ",
        subsequent_indent=name and " " * (NAME_WIDTH + 4),
        break_long_words=False,
        break_on_hyphens=False,
    )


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
