"""What `--help` shows of a command. The comments in its config files are the reference."""

import re
import textwrap
from pathlib import Path

import yaml

from harness.cli.arguments import Arguments
from harness.cli.config_files import Configs
from harness.cli.keys import is_settable
from harness.core.paths import CONF
from harness.core.specs import DEFAULT_ATTACK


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
            for line in _documented_keys(configs.option(group, chosen[group])).splitlines(keepends=True):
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
