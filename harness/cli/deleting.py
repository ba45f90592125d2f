"""`~key`, which takes a key out of a preset and of the user's files, so that its default applies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.cli.config_files import Configs
from harness.cli.overrides import Override, unquote, value_of
from harness.cli.trees import value_at
from harness.core.errors import HarnessError
from harness.core.fields import same_value, spell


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
