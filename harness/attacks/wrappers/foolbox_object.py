"""A Foolbox attack that was handed over in Python, as an instance or a class."""

import copy
import inspect
from dataclasses import replace
from typing import Any

from pydantic import Field

from harness.attacks.wrappers.fingerprint import Fingerprint, recordable
from harness.attacks.wrappers.foolbox import (
    NORMS,
    Foolbox,
    attacks,
    check_option,
    constructed,
    distance_in,
    require_supported,
)
from harness.core.behaviour import Access
from harness.core.budgets import Norm
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, described
from harness.protocol.traits import Traits

# The settings that are the harness's. All others are the constructor's.
HARNESS_SETTINGS = ("norm", "targeted", "bpda", "eot")


class FoolboxObject(Foolbox):
    """Runs as `attack=foolbox` does. `options` only shows how the instance was made."""

    is_users = True
    instance: Any = Field(exclude=True, repr=False)
    fingerprint: Fingerprint = Field(exclude=True, repr=False)

    @classmethod
    def of(cls, attack: Any, settings: dict[str, Any]) -> "FoolboxObject":
        """`settings` may hold the options of a class, either directly or under `options`."""
        ours = {key: value for key, value in settings.items() if key in HARNESS_SETTINGS}
        options = {key: value for key, value in settings.items() if key not in HARNESS_SETTINGS}
        options |= options.pop("options", {})
        if ours.get("norm") not in (None, *NORMS.values()):
            raise HarnessError(f"attack.norm={ours['norm']} is not valid: it should be linf, l2, l1 or l0.")
        instance = _instance_of(attack, options, ours.get("norm"))
        return cls(
            name=type(instance).__name__,
            options=_options_of(instance),
            instance=instance,
            fingerprint=Fingerprint.of(instance),
            **ours,
        )

    @property
    def traits(self) -> Traits:
        traits = super().traits
        return replace(
            traits,
            # A user's subclass may draw random numbers where its parent does not.
            deterministic=traits.deterministic and _is_from_foolbox(type(self.instance)),
            method=traits.method.model_copy(update={"from_python": True}),
        )

    def identity(self, dataset: Dataset) -> str:
        return f"{self.version}+{self.fingerprint.hash}"

    def notes(self, outputs: int) -> tuple[str, ...]:
        return self.fingerprint.notes(self.label)

    def _access(self, attack: Any) -> Access:
        """Nothing shows that a user's subclass does without gradients, and it is given them."""
        return super()._access(attack) if _is_from_foolbox(type(attack)) else "gradients"

    def _build(self) -> Any:
        # Some attacks keep state from one run to the next.
        return _copy_of(self.instance)


def _instance_of(attack: Any, options: dict[str, Any], norm: Norm | None) -> Any:
    """Return a private instance, so that the caller may go on changing the one that was handed over."""
    attack_class = attack if inspect.isclass(attack) else type(attack)
    name = attack_class.__name__
    require_supported(attack_class)
    if not issubclass(attack_class, (attacks.base.FixedEpsilonAttack, attacks.base.MinimizationAttack)):
        raise HarnessError(
            f"Foolbox's {name} cannot be run by itself. Pass the attack that it wraps, and set repeats instead."
        )
    if inspect.isclass(attack):
        instance = constructed(attack, name, options, norm)
    elif options:
        raise HarnessError(f"This {name} is set up already. Give {next(iter(options))} to its constructor instead.")
    else:
        instance = _copy_of(attack)
    # An attack that works in any norm may have been made without one.
    if hasattr(instance, "_distance") and instance._distance is None:
        instance._distance = distance_in(norm)
    if hasattr(instance, "distance") and getattr(instance.distance, "p", None) not in NORMS:
        raise HarnessError(f"{name} measures in {instance.distance}. Give it Foolbox's linf, l2, l1 or l0.")
    return instance


def _is_from_foolbox(attack_class: type) -> bool:
    return attack_class.__module__.startswith(f"{attacks.__name__}.")


def _copy_of(instance: Any) -> Any:
    try:
        return copy.deepcopy(instance)
    except Exception as error:
        raise HarnessError(
            f"Cannot copy the attack {type(instance).__name__} ({described(error)}). "
            "Pass a function that calls it instead."
        ) from error


def _options_of(instance: Any) -> dict[str, Any]:
    """Return the constructor's arguments that differ from their defaults, as far as the attributes show them."""
    options = {}
    for name, parameter in inspect.signature(type(instance)).parameters.items():
        if name not in vars(instance):
            continue
        value = recordable(vars(instance)[name])
        if value != recordable(parameter.default):
            check_option(name, value, parameter.annotation)
            options[name] = value
    return options
