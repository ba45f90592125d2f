"""The sections of a comparison that only some groups have: queries, transfer, and the cost of defences."""

from collections.abc import Sequence

import numpy as np

from harness.analysis.evidence import Evidence
from harness.analysis.ranking import Row, success_bounds
from harness.core.model_spec import Defence
from harness.core.outcomes import Status
from harness.stats.figures import Bounds, difference_of
from harness.stats.intervals import rate_interval
from harness.store.models import StoredModel


def query_rows(evidence: Evidence, rate_limit: float | None) -> list[Row]:
    """Success against queries on the common samples, and the attacker's time at `rate_limit` queries a second.

    A minimising attack counted its queries up to where it stopped, so it answers that budget alone. An attack
    whose queries are not known per sample has no row.
    """
    rows = []
    for column in evidence.columns:
        budget, repeats = column.choice.budget, evidence.repeats[column]
        if column.choice.attack.access not in ("scores", "labels") or not column.choice.attack.method.counts_queries:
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
                    "success_rate_bounds": (
                        np.column_stack([successes, successes + failed]) / trials.shape[1]
                    ).tolist(),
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
            "success_rate_bounds": success_bounds(model, column.choice.label),
            "success_rate_interval": model["success_rate_interval"][column.choice.label],
        }
        for column in evidence.columns
        if "source" in column.choice.attack.settings
        for model in ranked
    ]


def cost_rows(models: Sequence[StoredModel], ranked: Sequence[Row], worst_case: Sequence[Row]) -> list[Row]:
    """Each hardened model against its plain counterpart in the group, where there is one."""
    clean = {row["name"]: row["clean_accuracy_bounds"] for row in ranked}
    robust: dict[str, dict[str, Bounds]] = {model.name: {} for model in models}
    for case in worst_case:
        robust[case["model"]][case["threat"]] = case["robust_accuracy_bounds"]
    rows = []
    for model in filter(_hardened, models):
        plain = [each for each in models if not _hardened(each) and _family(each) == _family(model)]
        baseline = max(
            plain,
            key=lambda each: (each.spec.train == model.spec.train, each.spec.seed == model.spec.seed),
            default=None,
        )
        row: Row = {"model": model.name, "baseline": baseline and baseline.name}
        seconds, plain_seconds = model.facts.get("train_seconds"), baseline and baseline.facts.get("train_seconds")
        row["train_seconds"] = seconds
        row["train_seconds_ratio"] = seconds / plain_seconds if seconds and plain_seconds else None
        # Each latency was timed briefly when its model was stored, so a ratio would mostly show the machine's load.
        row |= {"latency_ms": model.facts.get("latency_ms"), "latency_ms_ratio": None}
        own, plain_name = robust[model.name], baseline.name if baseline else None
        row["clean_accuracy_change"], row["clean_accuracy_change_bounds"] = _change(
            clean[model.name], clean.get(plain_name)
        )
        changes = {threat: _change(own[threat], robust[plain_name][threat] if plain_name else None) for threat in own}
        row["robust_accuracy_change"] = {threat: change for threat, (change, _) in changes.items()}
        row["robust_accuracy_change_bounds"] = {threat: bounds for threat, (_, bounds) in changes.items()}
        rows.append(row)
    return rows


def _change(own: Bounds, plain: Bounds | None) -> tuple[float | None, list[float] | None]:
    """Between the low ends of two accuracies, and its bounds."""
    return (own[0] - plain[0], difference_of(own, plain)) if plain else (None, None)


def _hardened(model: StoredModel) -> bool:
    recipe = model.spec.train
    return bool(recipe and (recipe.pgd_eps or recipe.noise)) or model.spec.defence != Defence()


def _family(model: StoredModel) -> tuple[str, str]:
    return model.spec.framework, model.initial_hash if model.spec.origin else model.spec.model
