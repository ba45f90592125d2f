"""The figures of one run, on the model's own samples."""

from dataclasses import dataclass

import numpy as np

from harness.protocol.outcomes import Outcomes, Status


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
