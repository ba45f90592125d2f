"""Which keys a command line may set."""

from harness.cli.trees import Tree, value_at
from harness.core.fields import leaves
from harness.domains.registry import TELLING_KEYS
from harness.domains.settings import DataSettings

# These describe a group's option. Changing one would leave a model under a name that belies it.
FIXED_PREFIXES = ("framework.", "dataset.", "model.name", "recipe.", "attack._target_")
DATA_KEYS = tuple(f"dataset.{key}" for key in DataSettings.model_fields if key not in ("name", "domain"))
# Under these, users make up their own keys.
OPEN_PREFIXES = ("tags.", "where.", "attack.options.", "model.options.")
# A key that makes sense with one option only chooses it.
IMPLIED = {
    **{f"dataset.{key}": ("dataset", domain.name) for key, domain in TELLING_KEYS.items()},
    "dataset.path": ("dataset", "file"),
    "model.factory": ("model", "python"),
    "model.weights": ("model", "python"),
    "model.url": ("model", "http"),
    "model.path": ("model", "file"),
}


def keys_of(tree: Tree) -> frozenset[str]:
    """The dotted keys of these settings, and the open prefixes among them."""
    open_prefixes = {prefix for prefix in OPEN_PREFIXES if isinstance(value_at(tree, prefix[:-1]), dict)}
    return frozenset({*leaves(tree), *open_prefixes})


def is_settable(key: str) -> bool:
    return key in DATA_KEYS or not key.startswith(FIXED_PREFIXES)


def is_known(key: str, available: frozenset[str]) -> bool:
    if any(f"{key}.".startswith(prefix) for prefix in OPEN_PREFIXES if prefix in available):
        return True
    return key in available and is_settable(key)
