"""The release gate: is a candidate no worse than its baseline, within a stated margin?"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from harness.analysis.accuracy import Accuracy
from harness.analysis.evidence import Evidence
from harness.stats.figures import Bounds, difference_of, mean_bounds
from harness.stats.intervals import ALPHA, Scores, difference_bounds

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Check:
    metric: str
    baseline: float
    candidate: float
    drop: float
    # The least and the most that each can be, given failed tries and NaN outputs.
    baseline_bounds: Bounds
    candidate_bounds: Bounds
    drop_bounds: Bounds
    # 95% for this check alone; a failure must hold with all checks allowed for.
    interval: tuple[float, float]
    verdict: Verdict
    attacks_failed: bool
    # An estimate of the sample size that would settle an inconclusive check, where more samples can.
    samples_needed: int | None
    masked: bool = False
    # Whether it is inconclusive because of samples on which a model's outputs are NaN.
    nan_outputs: bool = False


def gate_checks(evidence: Evidence, max_drop: float) -> list[Check]:
    """`evidence` holds the baseline, then the candidate."""
    accuracy = Accuracy(evidence)
    threats = accuracy.threat_models()
    unanswered = accuracy.clean.high > accuracy.clean.low
    checks = [check("clean accuracy", accuracy.clean, max_drop, 1 + len(threats), unanswered)]
    for threat in threats:
        title = f"worst case, {threat.name} ({', '.join(threat.attacks)})"
        result = check(title, threat.survived, max_drop, 1 + len(threats), unanswered)
        columns = [column for column in evidence.columns if column.choice.label in threat.attacks]
        # One attack that no check doubts is evidence enough; the worst case includes it.
        if result.verdict == "pass" and columns and all(evidence.doubted(evidence.models[1], each) for each in columns):
            result = replace(result, verdict="inconclusive", masked=True)
        checks.append(result)
    return checks


def overall(checks: list[Check]) -> Verdict:
    verdicts = {each.verdict for each in checks}
    return "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"


def check(metric: str, scores: Scores, max_drop: float, checks: int, unanswered: ArrayLike = False) -> Check:
    """Passing needs every check, so it needs no correction; failing needs any one, so it gets Bonferroni's."""
    baseline, candidate = scores.low.mean(1).tolist()
    drop = baseline - candidate
    bounds, strict = difference_bounds(scores), difference_bounds(scores, ALPHA / checks)
    low, high, sure_low = -float(bounds[1, 0]), float(bounds[0, 1]), -float(strict[1, 0])
    attacks_failed = bool(((scores.low != scores.high) & ~np.asarray(unanswered)).any())
    verdict: Verdict = "inconclusive"
    if not attacks_failed:
        verdict = "pass" if high <= max_drop else "fail" if sure_low > max_drop else verdict
    accuracies = mean_bounds(scores[0]), mean_bounds(scores[1])
    least, most = difference_of(*accuracies)
    nan_outputs = verdict == "inconclusive" and not attacks_failed and least <= max_drop < most
    needed = None
    if verdict == "inconclusive" and not (attacks_failed or nan_outputs) and abs(max_drop - drop) > 1e-9:
        margin = high - drop if drop < max_drop else drop - sure_low
        # Twice the size at which the interval's end would just reach max_drop, since the drop will move too.
        needed = math.ceil(2 * scores.low.shape[1] * (margin / (max_drop - drop)) ** 2 / 100) * 100
    return Check(
        metric=metric,
        baseline=baseline,
        candidate=candidate,
        drop=drop,
        baseline_bounds=accuracies[0],
        candidate_bounds=accuracies[1],
        drop_bounds=(least, most),
        interval=(low, high),
        verdict=verdict,
        attacks_failed=attacks_failed,
        samples_needed=needed,
        nan_outputs=nan_outputs,
    )
