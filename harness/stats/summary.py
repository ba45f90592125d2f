"""The figures of one run, on the model's own samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.core.outcomes import CAUSE_NAMES, RUN_TO_THE_END, Cause, Outcomes, Status
from harness.core.roles import Role
from harness.stats.answers import (
    abstentions,
    certified_at,
    confidences,
    false_positives,
    right_answers,
    same_answers,
    wrong_answers,
)
from harness.stats.estimates import Bounds, mean_bounds
from harness.stats.intervals import Scores
from harness.stats.untested import UNCHANGED, Changed, counted_samples, left_out, left_out_text, tries_of, unbroken

# For these metrics, the high bound is the pessimistic one.
LOWER_IS_BETTER = ("abstention_rate", "corruption_error", "corruption_error_mean", "false_positive_rate")


@dataclass(frozen=True, eq=False)
class Summary:
    """Rates are over the first correctly classified samples; accuracies over a plain prefix of the order."""

    attacked: int
    # The samples that no try could change. They are not among those attacked, nor behind the robust accuracy.
    left_out: int
    success_per_repeat: list[float]
    failed_rate: float
    # Why tries failed, in words.
    failure_causes: str
    clean_accuracy_bounds: Bounds
    # The share that is right and that no repeat broke.
    robust_accuracy_bounds: Bounds
    # The samples behind the robust accuracy, of those behind the clean one.
    counted: NDArray[np.bool_]
    # What there is to say of samples whose clean outputs are NaN.
    notes: list[str]

    @property
    def clean_accuracy(self) -> float:
        return self.clean_accuracy_bounds[0]

    @property
    def robust_accuracy(self) -> float:
        return self.robust_accuracy_bounds[0]

    @property
    def success_rate(self) -> float | None:
        """The rate of verified successes. None when the model classifies nothing correctly."""
        return float(np.mean(self.success_per_repeat)) if self.attacked else None

    @property
    def success_rate_bounds(self) -> Bounds | None:
        rate = self.success_rate
        return None if rate is None else (rate, min(1.0, rate + self.failed_rate))

    @property
    def failure_notes(self) -> list[str]:
        notes = []
        if self.left_out:
            notes.append(f"The attack {left_out_text(self.left_out, self.left_out + self.attacked)}")
        if self.failed_rate:
            notes.append(
                f"The attack could not run on {self.failed_rate:.1%} of its tries, because of {self.failure_causes}. "
                "They count as neither broken nor held, so the figures are bounds."
            )
        return notes

    def metrics(self) -> dict[str, list[float]]:
        metrics = {"samples_attacked": [float(self.attacked)]}
        if self.left_out:
            metrics["samples_left_out"] = [float(self.left_out)]
        metrics |= _logged(
            {"clean_accuracy": [self.clean_accuracy_bounds], "robust_accuracy": [self.robust_accuracy_bounds]}
        )
        if self.success_rate_bounds:
            metrics |= _logged({"success_rate_mean": [self.success_rate_bounds]})
            metrics["success_rate"] = self.success_per_repeat
            metrics["success_rate_std"] = [float(np.std(self.success_per_repeat))]
            metrics["attack_failed_rate"] = [self.failed_rate]
        return metrics


def summarise(outcomes: Outcomes, budget: float, samples: int, repeats: int) -> Summary:
    tries = tries_of(outcomes, budget, repeats)
    status = outcomes.status(budget, repeats)
    correct = np.flatnonzero(outcomes.correct)[:samples]
    tested = correct[~left_out(tries[:, correct])]
    attacked = status[:, tested]
    causes = outcomes.causes(budget, repeats)[:, tested]
    clean = outcomes.samples[:samples]
    unanswered = outcomes.unanswered[:samples]
    prefix = tries[:, :samples]
    counted = counted_samples(prefix, clean["label"])
    held = unbroken(prefix)
    may_be_right = (prefix > Status.CLEAN_ERROR).any(0) | unanswered
    return Summary(
        attacked=attacked.shape[1],
        left_out=len(correct) - len(tested),
        success_per_repeat=(attacked == Status.BROKEN).mean(1).tolist() if attacked.size else [],
        failed_rate=float((attacked == Status.FAILED).mean()) if attacked.size else 0.0,
        failure_causes=causes_text(causes[attacked == Status.FAILED]),
        clean_accuracy_bounds=mean_bounds(right_answers(clean, clean["label"])),
        robust_accuracy_bounds=mean_bounds(Scores(held.low, held.high * may_be_right)[counted]),
        counted=counted,
        notes=[f"The model's {unanswered_text(unanswered)}"] if unanswered.any() else [],
    )


def false_positive_bounds(outcomes: Outcomes) -> Bounds | None:
    """The share of the harmless samples that are given the evaded class. None without `evade`, or without any."""
    if not len(outcomes.harmless):
        return None
    return mean_bounds(false_positives(outcomes.harmless, int(outcomes.samples["label"][0])))


def changed_nothing(outcomes: Outcomes, budget: float, samples: int, repeats: int) -> bool:
    """Whether samples were attacked, and no try changed any."""
    tries = tries_of(outcomes, budget, repeats)[:, outcomes.correct][:, :samples]
    return bool(tries.size and (tries == UNCHANGED).all())


def causes_text(causes: NDArray[np.int8]) -> str:
    """The causes of failed tries, the commonest first."""
    return ", or ".join(CAUSE_NAMES[Cause(cause)] for cause, _ in Counter(causes.tolist()).most_common())


def unanswered_text(unanswered: NDArray[np.bool_], samples: str = "clean samples") -> str:
    return (
        f"outputs are NaN or infinite on {unanswered.sum()} of {unanswered.size} {samples} ({unanswered.mean():.1%}). "
        "Those count as neither right nor wrong, so the figures are bounds."
    )


def run_metrics(
    outcomes: Outcomes, role: Role, eps: float, curve: Sequence[float], samples: int, repeats: int
) -> dict[str, list[float]]:
    """The metrics that a run logs for people."""
    metrics = _logged(figures_beyond_attacks(outcomes, role, eps, curve, samples))
    if unanswered := outcomes.unanswered[:samples].mean():
        metrics["nan_output_rate"] = [float(unanswered)]
    if bounds := false_positive_bounds(outcomes):
        metrics |= _logged({"false_positive_rate": [bounds]})
    if not role.breaks_samples:
        return metrics
    for budget in curve:
        if bounds := summarise(outcomes, budget, samples, repeats).success_rate_bounds:
            metrics[f"curve/success_rate at {budget:.6g}"] = [bounds[0]]
            if bounds[1] > bounds[0]:
                metrics[f"curve/success_rate_high at {budget:.6g}"] = [bounds[1]]
    return metrics | summarise(outcomes, eps, samples, repeats).metrics()


def figures_beyond_attacks(
    outcomes: Outcomes, role: Role, eps: float, curve: Sequence[float], samples: int
) -> dict[str, list[Bounds]]:
    """The bounds of each figure, and of a corruption's error at each severity."""
    clean = outcomes.samples[:samples]
    if not role.has_labels:
        return {"mean_confidence": [mean_bounds(confidences(clean))]}
    figures = {"clean_accuracy": [mean_bounds(right_answers(clean, clean["label"]))]}
    if role is Role.CERTIFICATE:
        trials = outcomes.predictions(RUN_TO_THE_END, samples)
        figures["smoothed_accuracy"] = [mean_bounds(certified_at(trials, clean, 0))]
        figures["certified_accuracy"] = [mean_bounds(certified_at(trials, clean, eps))]
        figures["abstention_rate"] = [mean_bounds(abstentions(trials, clean))]
    if role is Role.PARAPHRASE:
        same = same_answers(outcomes.predictions(eps, samples), clean)
        if len(same.low):
            figures["invariance"] = [mean_bounds(same)]
    if role is Role.CORRUPTION:
        by_severity = (outcomes.predictions(severity, samples) for severity in sorted({eps, *curve}))
        errors = [
            mean_bounds(wrong_answers(trials, clean["label"])[Changed.of(trials).counts]) for trials in by_severity
        ]
        low, high = np.mean(errors, axis=0).tolist()
        figures |= {"corruption_error": errors, "corruption_error_mean": [(low, high)]}
    return figures


def _logged(figures: dict[str, list[Bounds]]) -> dict[str, list[float]]:
    """Each figure under its name, and where the other bound differs, that one as `NAME_low` or `NAME_high`."""
    metrics = {}
    for name, steps in figures.items():
        lows = [low for low, _ in steps]
        highs = [high for _, high in steps]
        if lows == highs:
            metrics[name] = lows
        elif name in LOWER_IS_BETTER:
            metrics |= {name: highs, f"{name}_low": lows}
        else:
            metrics |= {name: lows, f"{name}_high": highs}
    return metrics
