"""The sections of a comparison that only some groups have: queries, transfer, and the cost of defences."""

from collections.abc import Sequence

import numpy as np

from harness.comparison.evidence import Evidence
from harness.comparison.ranking import Row
from harness.metrics.intervals import rate_interval
from harness.models.recipe import Defence
from harness.protocol.outcomes import Status
from harness.store.models import StoredModel


def query_rows(evidence: Evidence, rate_limit: float | None) -> list[Row]:
    """Success against queries on the common samples, and the attacker's time at `rate_limit` queries a second.

    A minimising attack counted its queries up to where it stopped, so it answers that budget alone.
    """
    rows = []
    for column in evidence.columns:
        budget, repeats = column.choice.budget, evidence.repeats[column]
        if column.choice.attack.access not in ("scores", "labels"):
            continue
        layers = [each.trials.get(budget) for each in column.outcomes]
        stored = [layer[:repeats, evidence.common] for layer in layers if layer is not None]
        if len(stored) < len(layers) or any((each["status"] == Status.NOT_RUN).any() for each in stored):
            continue
        most = max(int(each["queries"].max()) for each in stored)
        grid = [count for power in range(10) for lead in (1, 2, 5) if (count := lead * 10**power) < most] + [most]
        for model, trials in zip(evidence.models, stored, strict=True):
            needed = trials["queries"][trials["status"] == Status.BROKEN]
            successes = np.searchsorted(np.sort(needed), grid, side="right") / len(trials)
            failed = (trials["status"] == Status.FAILED).sum() / len(trials)
            per_success = float(trials["queries"].sum() / len(needed)) if len(needed) else None
            rows.append(
                {
                    "model": model.name,
                    "attack": column.choice.label,
                    "queries": grid,
                    "success_rates": (successes / trials.shape[1]).tolist(),
                    "success_rate_intervals": np.column_stack(
                        rate_interval(successes, successes + failed, trials.shape[1])
                    ).tolist(),
                    "median_queries": float(np.median(needed)) if len(needed) else None,
                    "queries_per_success": per_success,
                    "seconds_per_success": per_success and rate_limit and per_success / rate_limit,
                }
            )
    return rows


def transfer_rows(evidence: Evidence, ranked: Sequence[Row]) -> list[Row]:
    return [
        {
            "source": column.choice.attack.settings["source"],
            "target": model["name"],
            "attack": column.choice.label,
            "success_rate": model["success_rate"][column.choice.label],
            "success_rate_interval": model["success_rate_interval"][column.choice.label],
        }
        for column in evidence.columns
        if "source" in column.choice.attack.settings
        for model in ranked
    ]


def cost_rows(models: Sequence[StoredModel], ranked: Sequence[Row], worst_case: Sequence[Row]) -> list[Row]:
    """Each hardened model against its plain counterpart in the group, where there is one."""
    clean = {row["name"]: row["clean_accuracy"] for row in ranked}
    robust: dict[str, dict[str, float]] = {}
    for each in worst_case:
        robust.setdefault(each["model"], {})[each["threat"]] = each["robust_accuracy"]
    rows = []
    for model in filter(_hardened, models):
        plain = [each for each in models if not _hardened(each) and _family(each) == _family(model)]
        baseline = max(
            plain,
            key=lambda each: (each.spec.train == model.spec.train, each.spec.seed == model.spec.seed),
            default=None,
        )
        row: Row = {"model": model.name, "baseline": baseline and baseline.name}
        for fact in ("train_seconds", "latency_ms"):
            own, plain_cost = model.facts.get(fact), baseline and baseline.facts.get(fact)
            row |= {fact: own, f"{fact}_ratio": own / plain_cost if own and plain_cost else None}
        row["clean_accuracy_change"] = baseline and clean[model.name] - clean[baseline.name]
        row["robust_accuracy_change"] = {
            threat: baseline and accuracy - robust[baseline.name][threat]
            for threat, accuracy in robust.get(model.name, {}).items()
        }
        rows.append(row)
    return rows


def _hardened(model: StoredModel) -> bool:
    recipe = model.spec.train
    return bool(recipe and (recipe.pgd_eps or recipe.noise)) or model.spec.defence != Defence()


def _family(model: StoredModel) -> tuple[str, str]:
    return model.spec.framework, model.initial_hash if model.spec.origin else model.spec.model
