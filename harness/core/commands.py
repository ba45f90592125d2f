"""Specs as the commands that a user would type. These are for people to read: no code parses them again."""

import shlex
from collections.abc import Iterable, Sequence

from harness.core.fields import flatten, spell, text_argument
from harness.core.source import DataSource
from harness.core.specs import AttackSpec, Protocol, Spec, Training


def commands_for(
    specs: Iterable[Spec], *, store: str | None = None, experiment: str | None = None, data_dir: str | None = None
) -> list[str]:
    """Return the commands that run these specs of named models. Specs that differ only in the name share a sweep."""
    names_by_words: dict[tuple[str, ...], list[str]] = {}
    for spec in specs:
        assert spec.model.name is not None
        names = names_by_words.setdefault(_words(spec), [])
        name = text_argument(spec.model.name)
        if name not in names:
            names.append(name)
    tail = _text_words(store=store, mlflow_experiment=experiment, data_dir=data_dir)
    commands = []
    for (command, *words), names in names_by_words.items():
        sweep = ["-m"] if len(names) > 1 else []
        commands.append(shlex.join(["harness", command, *sweep, f"name={','.join(names)}", *words, *tail]))
    return commands


def python_call(spec: Spec, store: str | None = None, experiment: str | None = None) -> str:
    """Return the call for a model or data that only Python has. Dots stand for those."""
    attack, protocol = spec.attack, spec.protocol
    assert attack is not None
    arguments: dict[str, object] = {"name": spec.model.name, "attack": attack.word}
    arguments |= {"samples": protocol.samples, "repeats": protocol.repeats}
    if evade := _evaded(spec):
        arguments["evade"] = evade[0] if len(evade) == 1 else list(evade)
    if protocol.seed:
        arguments["protocol_seed"] = protocol.seed
    if store:
        arguments["store"] = store
    if experiment:
        arguments["mlflow_experiment"] = experiment
    return f"harness.evaluate(..., {', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def audit_command(name: str, preset: str, store: str | None, experiment: str | None) -> str:
    """The command that runs the usual audit on a stored model."""
    words = [f"experiment={preset}", *_protocol_words(Protocol(repeats=1))]
    return shlex.join(
        [
            "harness",
            "evaluate",
            *_text_words(name=name),
            *words,
            *_text_words(store=store, mlflow_experiment=experiment),
        ]
    )


def card_command(name: str, dataset: str | None, baseline: str | None, evade: Sequence[str]) -> str:
    words = _text_words(name=name, dataset=dataset, baseline=baseline)
    return shlex.join(["harness", "card", *words, *_evade_words(evade)])


def export_command(
    name: str, attack: str, out: str, dataset: str | None, evade: Sequence[str], seed: int, store: str | None
) -> str:
    words = [*_text_words(name=name), f"attacks=[{attack}]", *_text_words(out=out, dataset=dataset)]
    words += [*_evade_words(evade), *([f"protocol.seed={seed}"] if seed else []), *_text_words(store=store)]
    return shlex.join(["harness", "export", *words])


def evade_key(classes: Sequence[str]) -> str:
    """Return the key as it is added to a command."""
    return shlex.join(_evade_words(classes))


def _text_words(**texts: str | None) -> list[str]:
    return [f"{key}={text_argument(text)}" for key, text in texts.items() if text]


def _protocol_words(protocol: Protocol) -> list[str]:
    return [f"protocol.{key}={value}" for key, value in protocol if (key, value) != ("seed", 0)]


def _words(spec: Spec) -> tuple[str, ...]:
    words = ["evaluate" if spec.attack else "train"]
    if spec.attack:
        words += attack_words(spec.attack)
        words += _protocol_words(spec.protocol)
    if spec.data:
        words += _data_words(spec.data)
    words += _evade_words(_evaded(spec))
    if isinstance(spec.model.source, Training):
        settings = spec.model.source.model_dump(exclude={"usual", "interface"})
        settings["defence"] = spec.model.defence.steps
        words += [f"{key}={value}" for key, value in flatten(settings).items()]
    if spec.force:
        words.append("force=true")
    return tuple(words)


def attack_words(attack: AttackSpec) -> list[str]:
    return [f"attack={attack.word}", *([f"--config-dir={attack.config_dir}"] if attack.config_dir else [])]


def _data_words(data: DataSource) -> list[str]:
    words = [f"dataset={data.name}"]
    for key, value in data.given.items():
        if key in ("name", "domain", "evade", "multi_label"):
            continue
        if isinstance(value, tuple) and value and isinstance(value[0], str):
            value = [text_argument(name) for name in value]
        words.append(f"dataset.{key}={text_argument(value) if isinstance(value, str) else spell(value)}")
    return words


def _evaded(spec: Spec) -> tuple[str, ...]:
    return spec.evade or (spec.data.evade if spec.data else ())


def _evade_words(classes: Sequence[str]) -> list[str]:
    names = [text_argument(name) for name in classes]
    return [f"evade={names[0] if len(names) == 1 else spell(names)}"] if names else []
