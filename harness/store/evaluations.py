"""Evaluations in the store: what each run holds, and its per-sample outcomes."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

from harness.budgets import Budget, Norm, format_budget
from harness.fields import Settings, flatten, spell
from harness.hashing import digest
from harness.protocol.examples import Example, examples_from_bytes, examples_to_bytes
from harness.protocol.order import Protocol
from harness.protocol.outcomes import Outcomes
from harness.store.client import Store
from harness.store.models import NPZ_DAMAGE

OUTCOMES_FILE = "outcomes.npz"
EXAMPLES_FILE = "examples.npz"


class AttackRecord(Settings):
    """An attack as the store knows it, readable without torch."""

    label: str
    kind: str
    target: str
    version: str
    settings: dict[str, Any]
    # The settings that differ from their defaults, flat and as they are typed.
    changed: dict[str, str]
    norm: Norm
    access: str
    targeted: bool
    minimises: bool
    deterministic: bool

    @cached_property
    def key(self) -> str:
        return digest(self.kind, self.version, self.settings)

    @property
    def full_label(self) -> str:
        """The label with the changed settings, such as `boundary:steps=500`."""
        shown = (f":{key}={value}" for key, value in self.changed.items() if key not in ("name", "grid"))
        return self.label + "".join(shown)


class Evaluation(Settings):
    run_id: str = ""
    model_name: str
    model_hash: str
    dataset: str
    data_hash: str
    test_size: int
    attack: AttackRecord
    protocol: Protocol
    eps: Budget
    eps_is_default: bool
    curve: tuple[Budget, ...]
    # The budgets under which trials are stored, and how many positions of the order they cover.
    stored_budgets: tuple[Budget, ...]
    positions: int

    @property
    def units_key(self) -> str:
        return units_key(self.model_hash, self.data_hash, self.attack, self.protocol.seed)

    def answers(self, budget: float) -> bool:
        if self.attack.minimises:
            return budget == 0 or any(stop <= budget for stop in self.stored_budgets)
        return budget == 0 or budget in self.stored_budgets


def units_key(model_hash: str, data_hash: str, attack: AttackRecord, protocol_seed: int) -> str:
    """Runs with the same key hold interchangeable units. No others are ever pooled."""
    return digest(model_hash, data_hash, attack.key, protocol_seed)


def find_evaluations(store: Store, **hashes: str) -> list[Evaluation]:
    return [Evaluation(**{**run.record, "run_id": run.id}) for run in store.runs("evaluation", **hashes)]


def save_evaluation(
    store: Store,
    evaluation: Evaluation,
    *,
    outcomes: Outcomes,
    examples: list[Example],
    files: Mapping[str, bytes],
    tags: Mapping[str, str],
    params: Mapping[str, str],
    metrics: Mapping[str, Sequence[float]],
    started: float,
) -> str:
    attack = evaluation.attack
    return store.write(
        kind="evaluation",
        name=f"{evaluation.model_name} · {attack.full_label}@{format_budget(evaluation.eps)}",
        record=evaluation.model_dump(mode="json", exclude={"run_id"}),
        files={OUTCOMES_FILE: outcomes.to_bytes(), EXAMPLES_FILE: examples_to_bytes(examples), **files},
        started=started,
        hashes={"units_key": evaluation.units_key, "model_hash": evaluation.model_hash},
        tags={
            **tags,
            "model_name": evaluation.model_name,
            "attack": attack.label,
            "deterministic": spell(attack.deterministic),
        },
        params={
            **params,
            **flatten({"attack": attack.settings, "protocol": evaluation.protocol.model_dump()}),
            "attack": attack.label,
            "attack.eps": format_budget(evaluation.eps),
            "attack.curve": ", ".join(map(format_budget, evaluation.curve)),
            "attack.norm": attack.norm,
            "model_hash": evaluation.model_hash,
            "data_hash": evaluation.data_hash,
        },
        metrics=metrics,
    )


def load_outcomes(store: Store, evaluations: Sequence[Evaluation]) -> Outcomes:
    """The units of runs that share a key, oldest first, as one record."""

    def load(evaluation: Evaluation) -> Outcomes:
        attack = evaluation.attack
        try:
            content = store.read(evaluation.run_id, OUTCOMES_FILE)
            return Outcomes.from_bytes(content, minimises=attack.minimises, deterministic=attack.deterministic)
        except NPZ_DAMAGE as error:
            raise store.damaged(evaluation.run_id, OUTCOMES_FILE, error) from error

    return reduce(Outcomes.updated, map(load, evaluations))


def load_examples(store: Store, run_id: str) -> list[Example]:
    try:
        return examples_from_bytes(store.read(run_id, EXAMPLES_FILE))
    except NPZ_DAMAGE as error:
        raise store.damaged(run_id, EXAMPLES_FILE, error) from error
