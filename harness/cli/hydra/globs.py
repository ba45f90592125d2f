"""`glob()` in a sweep: over a group's options, over stored models, or over files."""

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from hydra.core.override_parser.types import Glob

from harness.cli.hydra.files import Configs
from harness.cli.hydra.overrides import Override, quote
from harness.core.errors import HarnessError, suggest
from harness.core.fields import without_interpolation

MODEL_FILE_KEYS = ("model.path", "model.weights")
PATH_KEYS = (*MODEL_FILE_KEYS, "dataset.path")
STORED_NAME_KEYS = ("name", "attack.source")
# Any folders, or else a run of wildcards within one part of a path.
WILDCARD = re.compile(r"((?<![^/])\*\*/|(?:[*?]|\[[^\]/]+\])+)")
# As Hydra and Lightning write settings into paths: lr=0.1,seed=2 or epoch=3-step=100.
SETTING = re.compile(r"([A-Za-z][\w.]*)=(.+?)(?=[-,_][A-Za-z][\w.]*=|$)", re.ASCII)


@dataclass(frozen=True)
class PathLabels:
    """What sets a model's file apart from the others that a glob matches."""

    stem: str
    tags: dict[str, str]


def matched(override: Override, configs: Configs, stored_names: Callable[[], list[str]] = list) -> Override:
    """Return the override with the values that its glob matches. It is an error if there are none."""
    key, pattern = override.key, override.glob
    if pattern is None:
        return override
    shown = ",".join(pattern.include)
    if key in PATH_KEYS:
        values = _paths(pattern)
        advice = f"A relative path starts in {Path.cwd()}."
        if shown.startswith(("models:", "runs:")):
            advice = "It matches files, so list the URIs of MLflow's models."
    elif key in configs.groups or key in STORED_NAME_KEYS:
        names = list(configs.options(key)) if key in configs.groups else stored_names()
        values = pattern.filter(names)
        advice = suggest(shown, names)
    else:
        keys = ", ".join([*configs.groups, *STORED_NAME_KEYS, *PATH_KEYS])
        raise HarnessError(f"{key} has nothing for glob() to choose from. List its values. It works on: {keys}.")
    if not values:
        raise HarnessError(f"{key}=glob({shown}) matches nothing. {advice}")
    return replace(override, values=tuple(quote(without_interpolation(value)) for value in values))


def labels_of(path: str, pattern: Glob) -> PathLabels:
    """The name comes from the parts of the path that hold a wildcard, and the tags from what the wildcards match.

    Neither depends on the other files, so a model keeps them when more checkpoints appear.
    """
    patterns = [_normalised(text) for text in pattern.include]
    own, match = next((text, match) for text in patterns if (match := re.fullmatch(_as_regex(text), path)))
    shared = set.intersection(*(set(text.split("/")) for text in patterns))
    parts = [part for part in path.split("/") if part not in shared]
    if parts and parts[-1] == Path(path).name and not WILDCARD.search(Path(own).suffix):
        parts[-1] = parts[-1].removesuffix(Path(own).suffix)
    return PathLabels("-".join(parts) or Path(path).stem, _tags(own, match.groups(), is_file=Path(path).is_file()))


def _paths(pattern: Glob) -> list[str]:
    found = {
        Path(path).as_posix()
        for text in pattern.include
        for path in glob.glob(_normalised(text), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    }
    excluded = [_normalised(text) for text in pattern.exclude]
    kept = (path for path in found if not any(fnmatchcase(path, text) for text in excluded))
    return sorted(kept, key=_with_numbers_in_order)


def _normalised(pattern: str) -> str:
    return Path(pattern).expanduser().as_posix()


def _with_numbers_in_order(path: str) -> list[str]:
    """Return a sort key under which epoch_2 comes before epoch_10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _as_regex(pattern: str) -> str:
    """Give each wildcard a group. The glob has matched already, so the groups need not be strict."""
    groups = {"**/": "((?:[^/]+/)*)", "**": "(.*)"}
    pieces = WILDCARD.split(pattern)
    return "".join(
        groups.get(piece, "([^/]*)") if number % 2 else re.escape(piece) for number, piece in enumerate(pieces)
    )


def _tags(pattern: str, texts: Sequence[str], *, is_file: bool) -> dict[str, str]:
    """A tag takes its key from `KEY=VALUE` in the path, or from the word before its wildcard."""
    # Importing the store takes a moment, which only this needs.
    from harness.store.records.models import is_users_tag

    tags: dict[str, str] = {}
    for wildcard, text in zip(WILDCARD.finditer(pattern), texts, strict=True):
        before = pattern[: wildcard.start()].rpartition("/")[2]
        word = re.search(r"([A-Za-z]+(?:_[A-Za-z]+)*)[-_=]?$", before)
        in_file_name = is_file and "/" not in pattern[wildcard.start() :]
        unnamed = "file" if in_file_name else "folder"
        for part in filter(None, text.split("/")):
            whole = f"{word[1]}={part}" if word and before.endswith("=") else part
            for key, value in SETTING.findall(whole) or [(word[1] if word else unnamed, part)]:
                key = key if is_users_tag(key) else f"path_{key.replace('.', '_')}"
                tags[_unused(key, tags)] = value
    return tags


def _unused(key: str, tags: dict[str, str]) -> str:
    candidates = (key, *(f"{key}{number}" for number in range(2, len(tags) + 2)))
    return next(candidate for candidate in candidates if candidate not in tags)
