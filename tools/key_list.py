"""docs/reference/keys.md. Each key stands under the config file that describes it, and other sections link there."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

import harness
from harness.api.arguments import Options, RunOptions
from harness.cli.hydra.descriptions import GROUPS_WITH_KEYS, Key, heading_of, keys_in
from harness.cli.hydra.files import GROUPS
from harness.cli.main import COMMANDS
from harness.core.fields import flatten
from harness.core.keywords import MAPPINGS, METHODS, PROTOCOL_KEYWORDS
from harness.core.paths import CONF
from tools.markdown import codes, link, table

INTRODUCTION = """\
This page lists every key of every command, and every option of each config group. The settings of attacks are in the
[list of attacks](attack-list.md). `harness COMMAND --help` prints the same descriptions.

A command takes a key as `KEY=VALUE`, and a key without a default is unset. The column "Python" names the argument of
the command's [function](python.md). Arguments that end in `_settings` are dictionaries, so `model.mean=0.5` is
`model_settings={"mean": 0.5}`. `harness train` has no function, so its column is for `harness.evaluate`. The
defaults are those of the commands, and a function writes no file and saves no comparison unless you ask."""
# Each group's heading, and what to know before its options.
GROUP_SECTIONS = {
    "dataset": ("Datasets", "See [Data](data.md), [Texts](texts.md) and [Tables](tables.md) for the formats."),
    "model": ("Models", "See [Models](models.md) for your own, and [Training](training.md) for the built-in ones."),
    "framework": ("Frameworks", ""),
    "recipe": ("Recipes", "A recipe gives the defaults of `train.*`. See [Training](training.md)."),
    "defence": ("Defences", "Several keys apply in this order, but the detector first. See [Defences](defences.md)."),
    "experiment": ("Presets", "`experiment=NAME` chooses one. A preset that sets `experiment` runs those in turn."),
    "hydra/launcher": ("Launchers", "A launcher runs the jobs of a sweep in parallel. See [Hydra](hydra.md)."),
}
# The keys of conf/train.yaml that stand with the group whose options set them.
SET_BY_GROUP = {"recipe": "train", "defence": "defence"}
# These come with Hydra's plugins, and have no file here.
PLUGIN_LAUNCHERS = {
    "joblib": "Runs the jobs on this machine, in `hydra.launcher.n_jobs` workers. The default is one for each core.",
    "submitit_slurm": "Runs the jobs on Slurm, with submitit's own defaults.",
    "submitit_local": "Runs all the jobs at once on this machine, to try out a sweep for a cluster.",
}
# Each command's function, and the keywords that this takes besides those in its signature.
FUNCTIONS: dict[str, tuple[Any, type[Options] | None]] = {
    "evaluate": (harness.evaluate, None),
    "aggregate": (harness.compare, Options),
    **{name: (getattr(harness, name), RunOptions) for name in ("audit", "gate", "card")},
    **{name: (getattr(harness, name), Options) for name in ("export", "diff", "table")},
}
RENAMED = {"attack.eps": "eps", "dataset.path": "x", **PROTOCOL_KEYWORDS}
RENAMED |= dict.fromkeys(("model.path", "model.url", "model.weights"), "model")
RENAMED_IN = {"card": {"name": "model"}, **{command: {"dataset": "x"} for command in ("evaluate", "audit", "gate")}}


def blocks() -> Iterator[str]:
    commands = [CONF / f"{command}.yaml" for command in COMMANDS]
    options = [file for group in GROUPS_WITH_KEYS for file in _options(group)]
    takers = [*commands, *options]
    homes = (key.file for file in takers for key in keys_in(file) if key.file)
    shared = [file for file in dict.fromkeys(homes) if file not in takers]
    yield "# Keys"
    yield INTRODUCTION
    yield "\n".join(
        [
            f"- **Commands:** {', '.join(link(_heading(file), f'`{file.stem}`') for file in commands)}",
            f"- **Shared keys:** {'; '.join(link(_heading(file)) for file in shared)}",
            f"- **Options:** {', '.join(link(heading) for heading, _ in GROUP_SECTIONS.values())}",
        ]
    )
    yield "## Commands"
    for file in commands:
        function = FUNCTIONS.get(file.stem, [None])[0]
        in_python = f" In Python, this is `harness.{function.__name__}`." if function else ""
        yield from _section(file, COMMANDS[file.stem] + in_python)
    yield "## Shared keys"
    for file in shared:
        yield f"### {_heading(file)}"
        names = {key.name for key in _described_in(file)}
        users = [taker for taker in takers if names <= {key.name for key in keys_in(taker) if key.file == file}]
        yield f"These are keys of {codes(_typed(taker) for taker in users)}."
        yield _key_table(_described_in(file))
    for group in GROUP_SECTIONS:
        yield from _group(group)


def python_name(key: str, command: str) -> str:
    """Return the argument that stands for the key in the command's function, or the result's method, or nothing."""
    if command not in FUNCTIONS:
        return ""
    function, options = FUNCTIONS[command]
    accepted = list(inspect.signature(function).parameters)
    accepted += [field.name for field in fields(options)] if options else []
    section, dot, _ = key.partition(".")
    name = (RENAMED | RENAMED_IN.get(command, {})).get(key) or (MAPPINGS.get(section, section) if dot else key)
    if name in accepted:
        return name
    return f".{METHODS[key].format('...')}" if key in METHODS else ""


def _section(file: Path, introduction: str) -> Iterator[str]:
    """Yield the keys that a command or an option describes itself, and links to the others that it takes."""
    yield f"### {_heading(file)}"
    yield introduction
    own = [key for key in _described_in(file) if _group_that_sets(key) is None]
    yield _key_table(own)
    elsewhere: dict[str, list[Key]] = {}
    for key in keys_in(file):
        if key not in own:
            elsewhere.setdefault(_place_of(key), []).append(key)
    links = [link(heading, _named(keys)) for heading, keys in elsewhere.items()]
    yield f"More keys: {'; '.join(links)}." if links else ""


def _group(group: str) -> Iterator[str]:
    heading, introduction = GROUP_SECTIONS[group]
    yield f"## {heading}"
    yield introduction
    rows = [(f"`{file.stem}`", heading_of(file), _settings_of(group, file)) for file in _options(group)]
    if group == "hydra/launcher":
        rows += [(f"`{name}`", text, "") for name, text in PLUGIN_LAUNCHERS.items()]
    yield table([f"`{group}`", "Meaning", "Sets"], rows)
    yield _key_table([key for key in keys_in(CONF / "train.yaml") if _group_that_sets(key) == group])
    if group == "recipe":
        yield "A recipe's other values come from the dataset. Only the hardening recipes use `pgd_eps` and `noise`."
        sizes = {file.stem: _read(file) for file in _options("dataset") if "domain" not in _read(file)}
        values = {name: flatten(each["training"] | each["hardening"]) for name, each in sizes.items()}
        headings = [f"`{key}`" for key in values["mnist"]]
        yield table(["`dataset`", *headings], ([f"`{name}`", *each.values()] for name, each in values.items()))
    for file in _options(group) if group in GROUPS_WITH_KEYS else ():
        if _described_in(file):
            yield from _section(file, "")


def _key_table(keys: Sequence[Key]) -> str:
    rows = []
    for key in keys:
        name = f"`{key.name}`"
        if key.name in GROUPS.get(key.file.stem if key.file else "", ()):
            name = f"[{name}](attack-list.md)" if key.name == "attack" else link(GROUP_SECTIONS[key.name][0], name)
        # The keys of an option stand in no command's file.
        takers = [command for command in COMMANDS if key in keys_in(CONF / f"{command}.yaml")] or ["evaluate"]
        in_python = next(filter(None, (python_name(key.name, command) for command in takers)), "")
        rows.append((name, key.meaning, key.default, in_python and f"`{in_python}`"))
    return table(["Key", "Meaning", "Default", "Python"], rows)


def _settings_of(group: str, file: Path) -> str:
    """Return the plain values that an option gives to keys, as they would be typed."""
    settings = _read(file)
    if group == "dataset":
        settings = {"protocol.samples": settings["samples"]}
    elif group == "experiment":
        settings = flatten(settings.pop("hydra")["sweeper"]["params"]) | flatten(settings)
    else:
        prefix = SET_BY_GROUP.get(group, group.replace("/", "."))
        settings = {prefix: {key: value for key, value in settings.items() if key not in ("defaults", "name")}}
    typed = {} if group == "model" else flatten(settings)
    # Each value of a sweep stands apart, so that a long one can wrap.
    words = (f"{key}={value}" for key, value in typed.items() if "${" not in value)
    return "; ".join(codes(re.split(r", ?(?![^(]*\))", word)) for word in words)


def _described_in(file: Path) -> list[Key]:
    # Commands and options include the files about a model under `model`.
    including = CONF / "model/http.yaml"
    return [key for key in keys_in(including) if key.file == file] or [key for key in keys_in(file) if key.file == file]


def _named(keys: Sequence[Key]) -> str:
    """Return the text of a link to keys that stand under one heading."""
    file = keys[0].file
    assert file
    if group := _group_that_sets(keys[0]):
        return f"`{SET_BY_GROUP[group]}.*`"
    if keys != [key for key in _described_in(file) if _group_that_sets(key) is None]:
        return codes(key.name for key in keys)
    return f"all those of {_heading(file)}" if file.stem in COMMANDS else _heading(file)


def _place_of(key: Key) -> str:
    """Return the heading under which the key stands."""
    assert key.file
    group = _group_that_sets(key)
    return GROUP_SECTIONS[group][0] if group else _heading(key.file)


def _group_that_sets(key: Key) -> str | None:
    return next((group for group, section in SET_BY_GROUP.items() if key.name.startswith(f"{section}.")), None)


def _heading(file: Path) -> str:
    return f"`{_typed(file)}`" if file.parent != CONF or file.stem in COMMANDS else heading_of(file)


def _typed(file: Path) -> str:
    return f"harness {file.stem}" if file.parent == CONF else f"{file.parent.name}={file.stem}"


def _options(group: str) -> list[Path]:
    return sorted((CONF / group).glob("*.yaml"), key=lambda file: file.stem)


def _read(file: Path) -> dict[str, Any]:
    return yaml.safe_load(file.read_bytes())
