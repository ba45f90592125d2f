"""The figures of one run, on the model's own samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.budgets import Role
from harness.protocol.outcomes import NO_PREDICTION, RUN_TO_THE_END, Outcomes, Status


@dataclass(frozen=True)
class Summary:
    """Rates are over the first correctly classified samples; accuracies over a plain prefix of the order."""

    attacked: int
    success_per_repeat: list[float]
    failed_rate: float
    clean_accuracy: float
    robust_accuracy: float

    @property
    def success_rate(self) -> float | None:
        """None when the model classifies nothing correctly."""
        return float(np.mean(self.success_per_repeat)) if self.attacked else None

    def metrics(self) -> dict[str, list[float]]:
        metrics = {
            "samples_attacked": [float(self.attacked)],
            "clean_accuracy": [self.clean_accuracy],
            "robust_accuracy": [self.robust_accuracy],
        }
        if self.success_rate is not None:
            metrics["success_rate"] = self.success_per_repeat
            metrics["success_rate_mean"] = [self.success_rate]
            metrics["success_rate_std"] = [float(np.std(self.success_per_repeat))]
            metrics["attack_failed_rate"] = [self.failed_rate]
        return metrics


def summarise(outcomes: Outcomes, budget: float, samples: int, repeats: int) -> Summary:
    status = outcomes.status(budget, repeats)
    attacked = status[:, outcomes.correct][:, :samples]
    return Summary(
        attacked=attacked.shape[1],
        success_per_repeat=(attacked == Status.BROKEN).mean(1).tolist() if attacked.size else [],
        failed_rate=float((attacked == Status.FAILED).mean()) if attacked.size else 0.0,
        clean_accuracy=float(outcomes.correct[:samples].mean()),
        robust_accuracy=float((status[:, :samples] == Status.HELD).mean()),
    )


def run_metrics(
    outcomes: Outcomes, role: Role, eps: float, curve: Sequence[float], samples: int, repeats: int
) -> dict[str, list[float]]:
    """What a run logs for people."""
    clean, summary = outcomes.samples[:samples], summarise(outcomes, eps, samples, repeats)
    if role == "foreign":
        return {"mean_confidence": [float(np.nan_to_num(clean["confidence"]).mean())]}
    if role == "clean":
        return {"clean_accuracy": [summary.clean_accuracy]}
    if role == "certificate":
        trials = outcomes.predictions(RUN_TO_THE_END, samples)
        return {
            "clean_accuracy": [summary.clean_accuracy],
            "smoothed_accuracy": [float((trials["status"] == Status.HELD).mean())],
            "certified_accuracy": [float(((trials["status"] == Status.HELD) & (trials["distance"] >= eps)).mean())],
            "abstention_rate": [float((trials["prediction"] == NO_PREDICTION).mean())],
        }
    metrics = summary.metrics()
    for budget in curve:
        point = summarise(outcomes, budget, samples, repeats).success_rate
        metrics |= {f"curve/success_rate at {budget:.6g}": [point]} if point is not None else {}
    if role == "corruption":
        by_severity = (outcomes.predictions(severity, samples) for severity in sorted({eps, *curve}))
        errors = [float((trials["prediction"] != clean["label"]).mean()) for trials in by_severity]
        metrics |= {"corruption_error": errors, "corruption_error_mean": [float(np.mean(errors))]}
    return metrics
