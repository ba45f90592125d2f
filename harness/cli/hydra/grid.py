"""The values that one preset's sweep gives each key, what `~key` takes out of them, and the job at each point."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.cli.hydra.files import Choices, Configs
from harness.cli.hydra.globs import MODEL_FILE_KEYS, labels_of
from harness.cli.hydra.job import Job
from harness.cli.hydra.overrides import Override, in_grammar, quote, unquote, value_of
from harness.cli.hydra.trees import is_known, is_settable, keys_of, literal, referenced_sections, value_at
from harness.core.attack_word import PUBLISHED
from harness.core.errors import HarnessError, suggest
from harness.core.fields import leaves, same_value, spell
from harness.core.specs import THREAT_SETTINGS

# One value of each key, in Hydra's grammar.
Point = Mapping[str, str]
# The user's own files in these groups name code, which may take arguments that the file leaves out.
GROUPS_WITH_CODE = ("attack", "defence")


@dataclass(frozen=True)
class Grid:
    configs: Configs
    axes: dict[str, Override]
    # The keys that came from the command line, and not from the preset.
    typed: frozenset[str]
    deleted: tuple[str, ...]
    # Of the jobs so far: the keys that any of them has, and those of the axes that went to any of them.
    known: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    _keys: dict[Choices, frozenset[str]] = field(default_factory=dict)

    @property
    def users_options(self) -> list[tuple[str, str]]:
        groups = (group for group in self.configs.groups if group in self.axes and group != "experiment")
        options = (
            (group, self.configs.option_in(group, value)) for group in groups for value in self.axes[group].values
        )
        return [option for option in options if self.configs.is_users(*option)]

    def points(self) -> Iterator[Point]:
        # Attacks vary fastest, so that an interrupted sweep leaves whole models behind.
        keys = sorted(self.axes, key=lambda key: key.startswith("attack"))
        for values in itertools.product(*(self.axes[key].values for key in keys)):
            yield dict(zip(keys, values, strict=True))

    def probes(self) -> Iterator[Point]:
        """Yield a few points that have every choice and both ends of every range between them."""
        first = {key: axis.values[0] for key, axis in self.axes.items()}
        yield first
        for key, axis in self.axes.items():
            for value in axis.values[-1:] if axis.distribution else axis.values[1:]:
                yield first | {key: value}

    def job(self, point: Point) -> Job:
        """A key that only some of the swept options have, such as attack.steps, goes to those."""
        overrides = dict(point)
        inline = self._split_attack(overrides)
        choices = self.configs.choices(overrides)
        available = self._keys_of(choices)
        applicable: dict[str, str] = {}
        for key, text in overrides.items():
            entries = {key: text} if key in self.configs.groups else _entries(key, text)
            adds = key in inline or (key in self.axes and self.axes[key].adds)
            if all(is_known(name, available) for name in entries) or (adds and self._may_add(key, choices, point)):
                applicable |= entries
                self.used.add(key)
        deleted = tuple(key for key in self.deleted if _has_key_or_section(available, key))
        self.used.update(deleted)
        unused = {key: overrides[key] for key in overrides.keys() - applicable.keys()}
        threat = {key: value_of(unused[f"attack.{key}"]) for key in THREAT_SETTINGS if f"attack.{key}" in unused}
        job = Job(self.configs, applicable, deleted=deleted, inline=inline, threat=threat)
        return self._with_labels_of_its_file(job)

    def stored_names(self) -> list[str]:
        """Return the names of the models in the store that this grid's jobs use."""
        from harness.store import open_store
        from harness.store.records.models import all_models

        first = {key: axis.values[0] for key, axis in self.axes.items() if key in ("store", "experiment")}
        store = open_store(Job(self.configs, first).config.get("store"))
        store.require()
        return [model.name for model in all_models(store)]

    def _keys_of(self, choices: Choices) -> frozenset[str]:
        if choices not in self._keys:
            self._keys[choices] = keys_of(self.configs.tree(choices)) | set(self.configs.groups)
            self.known.update(self._keys[choices])
        return self._keys[choices]

    def _may_add(self, key: str, choices: Choices, point: Point) -> bool:
        """Whether a new key is an argument for the user's own code, or one that an interpolation refers to."""
        section = key.partition(".")[0]
        tree = self.configs.tree(choices)
        if section in GROUPS_WITH_CODE:
            return self.configs.is_users(section, dict(choices).get(section, "")) and not key.endswith("._target_")
        typed = [value_of(text) for text in point.values()]
        return section not in tree and section in referenced_sections((tree, typed))

    def _split_attack(self, overrides: dict[str, str]) -> frozenset[str]:
        """Turn attack=pgd:steps=50@0.1 into its keys, and return those. What the user typed beats a preset."""
        if "attack" not in overrides or "attack" not in self.configs.groups:
            return frozenset()
        word = self.configs.attack_in(overrides["attack"])
        values = word.values if "${" in overrides["attack"] else literal(word.values)
        overrides["attack"] = word.label
        inline = {key: in_grammar(value) for key, value in leaves({"attack": values}).items()}
        if word.budget is not None:
            inline["attack.eps"] = quote(word.budget)
        if values.get(PUBLISHED) == "" and f"attack.{PUBLISHED}" in overrides:
            del inline[f"attack.{PUBLISHED}"]
        available = self._keys_of(self.configs.choices(overrides))
        for key in () if self.configs.is_users("attack", word.label) else inline:
            if not is_known(key, available) and key not in ("attack.norm", "attack.targeted"):
                known = (name for name in available if name.startswith("attack.") and is_settable(name))
                raise HarnessError(f"There is no setting {key} for {word.label}. {suggest(key, known)}")
        if "attack" not in self.typed:
            # With null, a preset keeps an attack to its default, as where a typed distance would be no budget for it.
            inline = {key: text for key, text in inline.items() if key not in self.typed or text == "null"}
        overrides |= inline
        return frozenset(inline)

    def _with_labels_of_its_file(self, job: Job) -> Job:
        for key in MODEL_FILE_KEYS:
            axis = self.axes.get(key)
            if key not in job.overrides or axis is None or axis.glob is None:
                continue
            name = job.overrides.get("name", "${")
            if "${" not in name and len(axis.values) > 1:
                raise HarnessError(
                    f"name={unquote(name)} cannot stand for the {len(axis.values)} files of {key}. Leave it out, or "
                    "build it from a tag of the path, as in 'name=net-${tags.folder}'."
                )
            labels = labels_of(unquote(job.overrides[key]).replace("\\${", "${"), axis.glob)
            tags = {f"tags.{tag}": value for tag, value in labels.tags.items()}
            return replace(job, defaults=tags, stem=labels.stem)
        return job


def _has_key_or_section(available: frozenset[str], key: str) -> bool:
    return is_known(key, available) or any(name.startswith(f"{key}.") and is_settable(name) for name in available)


def _entries(key: str, text: str) -> dict[str, str]:
    """A dictionary, as in train={lr:0.1,epochs:2}, stands for its keys."""
    if not text.startswith("{"):
        return {key: text}
    return {name: in_grammar(value) for name, value in leaves({key: value_of(text)}).items()} or {key: text}


def without_deleted(
    configs: Configs, axes: Mapping[str, Override], deletions: Sequence[Override]
) -> tuple[dict[str, Override], tuple[str, ...]]:
    """A grid's axes after the deletions, and the keys to take out of its files.

    `~key=value` takes that value out of a sweep. Where the key is not swept, it must have that value.
    """
    axes = dict(axes)
    deleted = []
    for deletion in deletions:
        key = deletion.key
        if deletion.values:
            current = axes[key].values if key in axes else (_value_in_files(configs, axes, key),)
            kept = _without_values(deletion, current)
            if kept:
                axes[key] = replace(axes[key], values=kept, distribution=None)
                continue
        axes.pop(key, None)
        if key not in configs.groups:
            deleted.append(key)
        elif "experiment" in axes and _option(configs, axes, key) != _option(configs, {}, key):
            axes[key] = Override(key, (_option(configs, {}, key),))
    return axes, tuple(deleted)


def _without_values(deletion: Override, current: Sequence[str]) -> tuple[str, ...]:
    def spelt(text: str) -> str:
        return spell(value_of(text)) if text.startswith("[") else unquote(text)

    kept = tuple(current)
    for text in map(spelt, deletion.values):
        # An attack is the same one at any budget, unless a budget is named.
        left = tuple(
            value for value in kept if not same_value(spelt(value), text) and not spelt(value).startswith(f"{text}@")
        )
        if left == kept:
            values = ",".join(map(spelt, current))
            raise HarnessError(
                f"Cannot delete {deletion.key}={text}, since it is {values}. Write ~{deletion.key} alone."
            )
        kept = left
    return kept


def _value_in_files(configs: Configs, axes: Mapping[str, Override], key: str) -> str:
    if key in configs.groups:
        return _option(configs, axes, key)
    choices = configs.choices({group: axis.values[0] for group, axis in axes.items() if group in configs.groups})
    value = value_at(configs.tree(choices), key)
    return spell(value) if isinstance(value, str | int | float | list) else "not set"


def _option(configs: Configs, axes: Mapping[str, Override], group: str) -> str:
    """The option that the group has under the grid's preset, where nothing is typed."""
    choices = configs.choices({"experiment": axes["experiment"].values[0]} if "experiment" in axes else {})
    return spell(configs.composed(choices).hydra.runtime.choices.get(group))
