"""What is asked of one evaluation, and the key under which its units are stored."""

from dataclasses import dataclass

from harness.attacks.base import Attack
from harness.attacks.own import OwnAttack
from harness.core.dataset import Dataset
from harness.core.fields import flatten
from harness.core.specs import Protocol
from harness.protocol.run import runs_once
from harness.store.attacks import AttackRecord
from harness.store.evaluations import units_key
from harness.store.models import StoredModel


@dataclass(frozen=True, kw_only=True)
class Request:
    attack: Attack
    dataset: Dataset
    eps: float
    eps_is_default: bool = False
    curve: tuple[float, ...] = ()
    stop_early: bool = True
    protocol: Protocol
    force: bool = False
    # For a transfer attack.
    source: StoredModel | None = None
    # For a user's own attack.
    config_dir: str | None = None
    # Cover at least this much of the order, for a group whose other models get samples wrong.
    positions: int = 0


def describe_attack(request: Request, model: StoredModel) -> AttackRecord:
    attack, traits = request.attack, request.attack.traits
    is_own = isinstance(attack, OwnAttack)
    return AttackRecord(
        label=attack.label,
        kind=attack.label if is_own else attack.kind,
        target=f"{type(attack).__module__}.{type(attack).__qualname__}",
        # A name can pass to other weights once its run is deleted.
        version=attack.identity(request.dataset) + (f"+{request.source.hash[:16]}" if request.source else ""),
        settings=attack.model_dump(mode="json"),
        # The defaults of a user's attack are in a file that may change, so all its settings are spelt out.
        changed=flatten(attack.model_dump(mode="json", exclude_defaults=not is_own, exclude_unset=is_own)),
        norm=traits.norm,
        access=traits.access,
        minimises=traits.minimises,
        targeted=traits.targeted,
        deterministic=runs_once(attack, model.behaviour.random),
        role=traits.role,
        runs_to_the_end=traits.runs_to_the_end,
        config_dir=request.config_dir if is_own else None,
        recorded_method=traits.method,
    )


def key_of(request: Request, model: StoredModel, attack: AttackRecord) -> str:
    return units_key(model.hash, request.dataset.test.hash, attack, request.protocol.seed)
