"""Evaluations in the store: what each run holds, and its per-sample outcomes."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Self

from harness.core.budgets import Budget, format_budget, parse_budget
from harness.core.dataset import Split, class_name
from harness.core.examples import Example, examples_from_bytes, examples_to_bytes
from harness.core.fields import Record, Settings, flatten, spell
from harness.core.hashing import digest
from harness.core.outcomes import Outcomes, Status
from harness.core.specs import Protocol
from harness.core.words import Words
from harness.domains.settings import StoredSource
from harness.store.base import Store
from harness.store.damage import NPZ_DAMAGE, Damaged
from harness.store.records.attacks import AttackRecord
from harness.store.runs import GROUP_TAG, NewRun, Run

OUTCOMES_FILE = "outcomes.npz"
EXAMPLES_FILE = "examples.npz"
SAMPLES_FILE = "samples.json"
NO_DEVICE = "none (reused)"
# A slice with fewer rows is too small to judge, so nothing needs its value.
FEWEST_ROWS = 30
# Up to this many values that repeat are categories, however few rows the data has.
FEW_VALUES = 20
RARE = "(rare values)"


class Evaded(Settings):
    """The class that `evade` named."""

    name: str
    # See `core.dataset.Evasion`.
    classes: tuple[int, ...]
    label: int
    # How many harmless samples the data has. `test_size` counts only the others.
    harmless: int

    @classmethod
    def of(cls, split: Split, class_names: Sequence[str]) -> Self | None:
        if not (evasion := split.evasion):
            return None
        name = class_name(class_names, evasion.label)
        return cls(name=name, classes=evasion.classes, label=evasion.label, harmless=int(evasion.harmless.sum()))


class Evaluation(Record):
    later_fields = ("measures", "false_alarms", "lenders", "frozen_below", "evaded")

    run_id: str = ""
    ended: float = 0
    # Where its units were computed. Empty if it took them all from earlier runs.
    device: str = ""
    model_name: str
    model_hash: str
    dataset: str
    data: StoredSource
    data_hash: str
    test_size: int
    evaded: Evaded | None = None
    attack: AttackRecord
    protocol: Protocol
    eps: Budget
    eps_is_default: bool
    curve: tuple[Budget, ...]
    # The budgets under which trials are stored, and how many positions of the order they cover.
    stored_budgets: tuple[Budget, ...]
    positions: int
    # Whether it has SAMPLES_FILE, with the paths and slice columns of those positions.
    describes_samples: bool = False
    notes: tuple[str, ...] = ()
    # The domain's measures of the successes at `eps`, as means.
    measures: dict[str, float] = {}  # noqa: RUF012 (pydantic copies defaults)
    # For a model behind a detector: how many clean samples it flagged, and how many it was sent.
    false_alarms: tuple[int, int] | None = None
    # For a run in which the model met other models' examples: how many of each, by the `units_key` of their runs.
    # It answers no budget alone. Its outcomes are the successes among those, and are laid over the model's own.
    lenders: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    # See `Threat.frozen_below`. It lists only what some budget of the run freezes.
    frozen_below: dict[str, float] = {}  # noqa: RUF012 (pydantic copies defaults)

    @property
    def title(self) -> str:
        label = self.attack.full_label
        return f"{label}@{format_budget(self.eps)}" if self.attack.role.has_budget else label

    @property
    def words(self) -> Words:
        return Words.of(self.evaded.name if self.evaded else None)

    @property
    def group(self) -> str:
        """A label for the evaluations that differ in their model alone. The hash covers what the words leave out."""
        key = digest(self.attack.key, format_budget(self.eps), self.data_hash, self.protocol.model_dump())
        return f"{self.title} on {self.dataset}, {self.protocol.samples} samples #{key[:8]}"

    @property
    def units_key(self) -> str:
        return units_key(self.model_hash, self.data_hash, self.attack, self.protocol.seed)

    @property
    def needed_files(self) -> list[str]:
        """The files that figures are computed from. The others only illustrate them."""
        return [OUTCOMES_FILE, SAMPLES_FILE] if self.describes_samples else [OUTCOMES_FILE]

    def frozen_at(self, budget: float) -> list[str]:
        """The features that an attacker may change, but not within this budget."""
        return [name for name, least in self.frozen_below.items() if 0 < budget < parse_budget(least)]

    def with_notes(self, notes: Sequence[str]) -> Self:
        return self.model_copy(update={"notes": (*self.notes, *notes)})

    def answers(self, budget: float) -> bool:
        """Whether its stored trials say what happens at this budget."""
        if self.attack.minimises:
            return budget == 0 or any(stop <= budget for stop in self.stored_budgets)
        return budget == 0 or budget in self.stored_budgets


def units_key(model_hash: str, data_hash: str, attack: AttackRecord, protocol_seed: int) -> str:
    """Return the key of the runs that hold interchangeable units. No others are ever pooled."""
    return digest(model_hash, data_hash, attack.key, protocol_seed)


def find_evaluations(store: Store, **hashes: str) -> list[Evaluation]:
    """The evaluations with these hashes, by their records alone. `usable` tells which still have their outcomes."""

    def parse(run: Run) -> Evaluation:
        device = run.params.get("device", "").removeprefix(NO_DEVICE)
        return Evaluation.model_validate(run.record | {"run_id": run.id, "ended": run.ended, "device": device})

    return store.records("evaluation", parse, **hashes)


def usable(store: Store, evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Keep the evaluations whose needed files are whole. A warning names each of the others."""
    return [evaluation for evaluation in evaluations if store.has_whole(evaluation.run_id, evaluation.needed_files)]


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
    """Write an evaluation as a new run, and return its id. The further files, tags and params are for people."""
    attack = evaluation.attack
    name = f"{evaluation.model_name} · {evaluation.title}"
    if params.get("dataset") != evaluation.dataset:
        name += f" on {evaluation.dataset}"
    if evaluation.lenders:
        name += " with other models' examples"
    run = NewRun(
        kind="evaluation",
        name=name,
        record=evaluation.model_dump(mode="json", exclude={"run_id", "ended", "device"}),
        files={OUTCOMES_FILE: outcomes.to_bytes(), EXAMPLES_FILE: examples_to_bytes(examples), **files},
        started=started,
        hashes={"units_key": evaluation.units_key, "model_hash": evaluation.model_hash},
        tags={
            **tags,
            "model_name": evaluation.model_name,
            "attack": attack.label,
            "deterministic": spell(attack.deterministic),
            GROUP_TAG: evaluation.group,
        },
        params={
            **params,
            **flatten({"attack": attack.settings, "protocol": evaluation.protocol.model_dump()}),
            "dataset": evaluation.dataset,
            "attack": attack.label,
            "attack.eps": format_budget(evaluation.eps),
            "attack.curve": ", ".join(map(format_budget, evaluation.curve)),
            "attack.norm": attack.norm,
            **({"evade": evaluation.evaded.name} if evaluation.evaded else {}),
            "model_hash": evaluation.model_hash,
            "data_hash": evaluation.data_hash,
        },
        metrics=metrics,
    )
    return store.write(run)


def load_outcomes(store: Store, evaluations: Sequence[Evaluation]) -> Outcomes:
    """The units of runs that share a key, oldest first, as one record."""

    def load(evaluation: Evaluation) -> Outcomes:
        attack = evaluation.attack
        try:
            content = store.read(evaluation.run_id, OUTCOMES_FILE)
            outcomes = Outcomes.from_bytes(content, minimises=attack.minimises, deterministic=attack.deterministic)
        except NPZ_DAMAGE as error:
            raise store.damaged(evaluation.run_id, OUTCOMES_FILE, error) from error
        for trials in outcomes.trials.values() if attack.method.proves else ():
            trials["settled"] |= trials["status"] == Status.HELD
        return outcomes

    own_first = sorted(evaluations, key=lambda evaluation: bool(evaluation.lenders))
    return reduce(Outcomes.updated, map(load, own_first))


def load_sample_table(store: Store, evaluation: Evaluation) -> dict[str, Any]:
    """Read `paths`, `slices` and any `flags`, in protocol order, and the labels' names as `classes`."""
    if not evaluation.describes_samples:
        return {"paths": [], "slices": {}, "classes": []}
    return json.loads(store.read(evaluation.run_id, SAMPLES_FILE))


def load_examples(store: Store, run_id: str) -> list[Example]:
    """Read a run's examples. No figure rests on them, so if they are damaged the run is named and there are none."""
    try:
        return examples_from_bytes(store.read(run_id, EXAMPLES_FILE))
    except Damaged as damage:
        store.damage.warn(damage)
        return []


def stored_slices(split: Split, rows: Sequence[int]) -> dict[str, list[str]]:
    """Return these rows' slices. Rare values are pooled, since one may name a person in a store that is shared."""
    slices = {}
    for column, texts in split.slices.items():
        if kept := _shared_values(texts):
            slices[column] = [text if text in kept or not text else RARE for text in map(texts.__getitem__, rows)]
    return slices


def _shared_values(texts: Sequence[str]) -> set[str]:
    counts = Counter(filter(None, texts))
    alone = sum(count == 1 for count in counts.values())
    if len(counts) <= FEW_VALUES and 2 * alone <= counts.total():
        return set(counts)
    return {text for text, count in counts.items() if count >= FEWEST_ROWS}
