"""Accuracy under all the attacks of one threat: what is left, what is proved, and what a defence gains and costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from harness.analysis.json_keys import NOT_IN_JSON
from harness.analysis.rank.pools import Accuracy
from harness.core.budgets import Measure
from harness.core.model_spec import Defence
from harness.stats.estimates import Bounds, Estimate, bounds_of_difference, mean_estimate
from harness.stats.intervals import Scores
from harness.store.records.models import StoredModel


@dataclass(frozen=True)
class WorstCaseRow:
    model: str
    threat: str
    norm: Measure
    budget: float
    attacks: list[str]
    # The samples behind the figure, without those that no attack could change.
    samples: int
    robust_accuracy: Estimate
    # False under weak attacks alone, and on a black box. The true figure may then be far lower.
    is_worst_case: bool
    frozen_features: list[str]
    # Whether we have no better attack on what the model shows.
    has_met_best_attack: Annotated[bool, NOT_IN_JSON]


@dataclass(frozen=True)
class ProofRow:
    model: str
    threat: str
    # These count the samples that the model gets right. One that any attack under this threat broke is broken.
    proved_safe: int
    broken: int
    unknown: int
    # The true robust accuracy on these samples lies between these two.
    proved_accuracy: Estimate
    unbroken_accuracy: Estimate


@dataclass(frozen=True)
class CostRow:
    """A hardened model's changes between the low bounds of two accuracies. Without a plain counterpart, None."""

    model: str
    baseline: str | None
    train_seconds: float | None
    train_seconds_ratio: float | None
    latency_ms: float | None
    # Each latency was timed briefly when its model was stored, so a ratio would mostly show the machine's load.
    latency_ms_ratio: None
    clean_accuracy_change: float | None
    clean_accuracy_change_bounds: Bounds | None
    # By the name of a worst case.
    robust_accuracy_change: dict[str, float | None]
    robust_accuracy_change_bounds: dict[str, Bounds | None]


def worst_case_rows(accuracy: Accuracy) -> list[WorstCaseRow]:
    return [
        WorstCaseRow(
            model=model.name,
            threat=pool.name,
            norm=pool.threat.norm,
            budget=pool.budget,
            attacks=pool.attacks,
            samples=int(pool.counted.sum()),
            robust_accuracy=mean_estimate(pool.survived[index]),
            is_worst_case=pool.is_worst_case(model),
            frozen_features=pool.frozen_features,
            has_met_best_attack=pool.has_met_best_attack(model),
        )
        for pool in accuracy.pools
        for index, model in enumerate(accuracy.evidence.models)
    ]


def proof_rows(accuracy: Accuracy) -> list[ProofRow]:
    rows = []
    for pool in accuracy.pools:
        for index, model in enumerate(accuracy.evidence.models):
            if not pool.has_proofs(model):
                continue
            correct, unbroken = accuracy.clean[index].low[pool.counted], pool.survived[index].high
            proved = pool.proved[index].low
            rows.append(
                ProofRow(
                    model=model.name,
                    threat=pool.name,
                    proved_safe=int(proved.sum()),
                    broken=int((correct * (1 - unbroken)).sum()),
                    unknown=int((correct * unbroken - proved).sum()),
                    proved_accuracy=mean_estimate(pool.proved[index]),
                    unbroken_accuracy=mean_estimate(Scores.exact(unbroken)),
                )
            )
    return rows


def cost_rows(accuracy: Accuracy) -> list[CostRow]:
    """Set each hardened model against its plain counterpart among the compared models."""
    return [_cost_row(accuracy, model) for model in accuracy.evidence.models if _is_hardened(model)]


def _cost_row(accuracy: Accuracy, model: StoredModel) -> CostRow:
    models = accuracy.evidence.models
    plain = _plain_counterpart(model, models)

    def change(scores: Scores) -> tuple[float | None, Bounds | None]:
        if plain is None:
            return None, None
        after = mean_estimate(scores[models.index(model)])
        before = mean_estimate(scores[models.index(plain)])
        return after.value - before.value, bounds_of_difference(after.bounds, before.bounds)

    seconds = model.facts.get("train_seconds")
    plain_seconds = plain.facts.get("train_seconds") if plain else None
    clean_change, clean_change_bounds = change(accuracy.clean)
    robust_changes = {pool.name: change(pool.survived) for pool in accuracy.pools}
    return CostRow(
        model=model.name,
        baseline=plain.name if plain else None,
        train_seconds=seconds,
        train_seconds_ratio=seconds / plain_seconds if seconds and plain_seconds else None,
        latency_ms=model.facts.get("latency_ms"),
        latency_ms_ratio=None,
        clean_accuracy_change=clean_change,
        clean_accuracy_change_bounds=clean_change_bounds,
        robust_accuracy_change={name: value for name, (value, _) in robust_changes.items()},
        robust_accuracy_change_bounds={name: bounds for name, (_, bounds) in robust_changes.items()},
    )


def _plain_counterpart(model: StoredModel, models: Sequence[StoredModel]) -> StoredModel | None:
    """The plain model of the same family, if possible with the same recipe and seed."""

    def likeness(other: StoredModel) -> tuple[bool, bool]:
        return other.spec.train == model.spec.train, other.spec.seed == model.spec.seed

    plain = [other for other in models if not _is_hardened(other) and _family(other) == _family(model)]
    return max(plain, key=likeness, default=None)


def _is_hardened(model: StoredModel) -> bool:
    recipe = model.spec.train
    return bool(recipe and (recipe.pgd_eps or recipe.noise)) or model.spec.defence != Defence()


def _family(model: StoredModel) -> tuple[str, str]:
    architecture = model.initial_hash if model.spec.origin else model.spec.model
    return model.spec.framework, architecture
