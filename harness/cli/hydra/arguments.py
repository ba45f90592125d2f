"""A command line as its flags, the harness's overrides and Hydra's own."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from harness.cli.hydra.overrides import Override, parse_override, quote, unquote, value_of
from harness.core.errors import HarnessError
from harness.core.fields import leaves, spell

INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
OWN_FILES = "Put your settings in DIR/experiment/NAME.yaml, and add: --config-dir DIR experiment=NAME"
REFUSED_FLAGS = {
    ("--config-name", "-cn"): OWN_FILES,
    ("--config-path", "-cp"): OWN_FILES,
    ("--experimental-rerun",): "The same command again computes only what is missing.",
    ("--hydra-help",): "Use --help, or --cfg hydra.",
}
SWEEPER_PARAMS = "hydra.sweeper.params"
# Under these, users make up their own keys, so none needs a +.
OPEN_HYDRA_KEYS = ("hydra.job.env_set.", "hydra.callbacks.", "hydra.launcher.additional_parameters.")
HYDRA_TEXT_KEYS = ("hydra.job.env_set.", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweeper.storage")


@dataclass(frozen=True)
class Arguments:
    overrides: list[Override]
    # Those of Hydra's own settings, in its grammar.
    hydra_overrides: tuple[str, ...]
    multirun: bool
    help: bool
    config_dir: Path | None
    # What --cfg, --package and --info ask to be shown.
    cfg: str | None
    package: str | None
    info: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise HarnessError(f"Cannot read the command ({message}). Add --help to see its flags and keys.")


def parse_arguments(words: Sequence[str]) -> Arguments:
    for flags, advice in REFUSED_FLAGS.items():
        if any(word.partition("=")[0] in flags for word in words):
            raise HarnessError(f"Hydra's {flags[0]} is not supported. {advice}")
    parsed = _parser().parse_intermixed_args(words)
    if parsed.package and not parsed.cfg:
        raise HarnessError("--package chooses a part of what --cfg shows. Add: --cfg job")
    multirun = parsed.multirun or "hydra.mode=MULTIRUN" in parsed.overrides
    overrides, hydra_overrides = [], []
    for word in parsed.overrides:
        bare = word.lstrip("+~")
        if bare.startswith((f"{SWEEPER_PARAMS}.", f"{SWEEPER_PARAMS}=")):
            overrides += [parse_override(param, multirun=True) for param in _sweeper_params(word)]
        elif bare.startswith(("hydra.", "hydra/")):
            hydra_overrides.append(_hydra_override(word))
        else:
            overrides.append(parse_override(word, multirun=multirun))
    if parsed.dry_run:
        overrides.append(Override("dry_run", ("true",)))
    return Arguments(
        overrides=overrides,
        hydra_overrides=tuple(hydra_overrides),
        multirun=multirun,
        help=parsed.help,
        config_dir=None if parsed.config_dir is None else _config_dir(parsed.config_dir),
        cfg=parsed.cfg,
        package=parsed.package,
        info=parsed.info,
    )


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--multirun", "-m", action="store_true")
    mode.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--package", "-p")
    # A job's settings are always shown resolved.
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=INFO_TOPICS)
    return parser


def _config_dir(text: str) -> Path:
    folder = Path(text).expanduser().absolute()
    if not text or not folder.is_dir():
        raise HarnessError(f"There is no folder '{text}'. Give --config-dir the one that holds attack/ and the like.")
    return folder


def _sweeper_params(word: str) -> list[str]:
    """The overrides that hydra.sweeper.params stands for. Hydra wants each sweep in quotes there."""
    key, equals, value = word.partition("=")
    if not key.endswith(SWEEPER_PARAMS):
        return [key.replace(f"{SWEEPER_PARAMS}.", "") + equals + unquote(value)]
    params = value_of(parse_override(f"params={value}", multirun=False).values[0])
    if not isinstance(params, dict):
        raise HarnessError(f"Cannot read {word}. Write, for example: {SWEEPER_PARAMS}.seed=0,1")
    return [f"{name}={spell(values)}" for name, values in leaves(params).items()]


def _hydra_override(word: str) -> str:
    """Return the word for Hydra. Only a key that users make up may be added, so that a + hides no typing mistake."""
    key, equals, value = word.lstrip("+").partition("=")
    if key.startswith(HYDRA_TEXT_KEYS):
        value = quote(unquote(value))
    is_open = f"{key}.".startswith(OPEN_HYDRA_KEYS)
    return f"{'++' if is_open else ''}{key}{equals}{value}"
