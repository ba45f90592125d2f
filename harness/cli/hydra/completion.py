"""Tab completion. Hydra's plugins write the shell's script, which asks `harness -sc query=SHELL` for the candidates."""

import os
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.plugins.completion_plugin import CompletionPlugin

from harness.cli.hydra.arguments import parse_arguments
from harness.cli.hydra.files import Configs
from harness.cli.hydra.trees import IMPLIED, is_settable, keys_of
from harness.core.errors import HarnessError

SHELLS = ("bash", "zsh", "fish")
PLUGIN_GROUPS = ("hydra/launcher", "hydra/sweeper")


def complete(words: Sequence[str], commands: Collection[str]) -> None:
    action, _, shell = words[-1].partition("=")
    if action not in ("install", "uninstall", "query") or shell not in SHELLS:
        raise HarnessError('For tab completion in bash or zsh, run: eval "$(harness -sc install=bash)"')
    if action != "query":
        with Configs("list").hydra() as hydra:
            hydra.shell_completion(None, [f"{action}={shell}"])
        return
    line = os.environ.get("COMP_LINE", "")
    line = line[: int(os.environ.get("COMP_POINT") or len(line))]
    finished, _, word = line.rpartition(" ")
    try:
        before = shlex.split(finished)
    except ValueError:
        # The cursor is inside quotes.
        return
    # `python evaluate.py` names its command itself.
    typed = [words[0], *before[2:]] if words[0] in commands else before[1:]
    # A line that is half typed may not compose yet. It gets no candidates, and no error in the prompt.
    with suppress(HarnessError):
        candidates = _candidates(typed[0], typed[1:], word) if typed and typed[0] in commands else commands
        print("\n".join(sorted(candidate for candidate in candidates if candidate.startswith(word))))


def _candidates(command: str, before: list[str], word: str) -> list[str]:
    arguments = parse_arguments(["-m", *before])
    configs = Configs(command, arguments.config_dir)
    prefix = word[: len(word) - len(word.lstrip("+~"))]
    key, equals, value = word.removeprefix(prefix).partition("=")
    if equals:
        # In a sweep, only the last value is being typed.
        start = word.removesuffix(value.rpartition(",")[2])
        return [start + text for text in _values(configs, key, word.removeprefix(start))]
    typed = {override.key: override.values for override in arguments.overrides if override.values}
    chosen = {group: option for key, (group, option) in IMPLIED.items() if key in typed}
    chosen |= {group: configs.option_in(group, typed[group][-1]) for group in configs.groups if group in typed}
    keys = {*filter(is_settable, keys_of(configs.tree(configs.choices(chosen)))), *configs.groups}
    if configs.sweeps:
        keys |= {*IMPLIED, *PLUGIN_GROUPS}
    return [prefix + key + ("" if key.endswith(".") else "=") for key in keys]


def _values(configs: Configs, key: str, begun: str) -> list[str]:
    if key in configs.groups:
        return list(configs.options(key))
    if key in PLUGIN_GROUPS:
        with configs.hydra() as hydra:
            return hydra.config_loader.get_group_options(key, ObjectType.CONFIG, configs.command, configs.words(()))
    paths = CompletionPlugin.complete_files(begun if os.sep in begun else f".{os.sep}{begun}")
    paths = [path if os.sep in begun else path.removeprefix(f".{os.sep}") for path in paths]
    return [path + os.sep if Path(path).is_dir() else path for path in paths]
