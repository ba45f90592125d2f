"""The release gate: is a candidate no worse than its baseline, within a stated margin?"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator

from harness.analysis.accuracy import Accuracy
from harness.analysis.datasets import Data
from harness.analysis.document import WarningRow
from harness.analysis.estimates import Interval, bounds_of_difference
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gathering import gather
from harness.analysis.next_attack import usual_attack
from harness.analysis.notes import notes_on_bounds, notes_on_sources, warning_rows
from harness.analysis.selection import Catalogue
from harness.analysis.settling import looks_notes
from harness.attacks.follow_ups import Purpose
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.stats.figures import Bounds, mean_bounds
from harness.stats.intervals import ALPHA, Scores, difference_bounds
from harness.stats.looks import ONE_LOOK, Looks
from harness.stats.ordering import samples_to_show
from harness.store.models import StoredModel

Verdict = Literal["pass", "fail", "inconclusive"]
SUMMARIES = {
    "pass": "PASS: every drop is within {limit}.",
    "fail": "FAIL: a drop is beyond {limit}, in {failed}.",
    "inconclusive": "INCONCLUSIVE: a drop beyond {limit} can be neither ruled out nor shown.",
}


def _fraction(value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError("it should be a fraction from 0 to below 1, such as 0.02 for two points")
    return value


class GateRequest(Settings):
    # Stored models, each by name, run id or a glob that matches one.
    baseline: str
    candidate: str
    # The largest absolute loss of accuracy that passes.
    max_drop: Annotated[float, AfterValidator(_fraction)]
    # Empty stands for every attack that has run on either model.
    attacks: tuple[str, ...] = ()
    protocol: Scope = Scope()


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
    interval: Interval
    verdict: Verdict
    attacks_failed: bool
    # An estimate of the sample size that would settle an inconclusive check, where more samples can.
    samples_needed: int | None
    # Whether it is inconclusive because every attack on the candidate has a masking warning.
    masked: bool = False
    # Whether it is inconclusive because of samples on which a model's outputs are NaN.
    nan_outputs: bool = False


@dataclass(frozen=True)
class GateReport:
    verdict: Verdict
    baseline: str
    candidate: str
    max_drop: float
    samples: int
    checks: list[Check]
    # The verdict in a sentence.
    summary: str
    # What would settle each inconclusive check.
    remedies: list[str]
    notes: list[str]
    warnings: list[WarningRow]
    # The sample sizes at which the verdict could have been reached, if it was settled.
    looks: tuple[int, ...]

    @property
    def is_open(self) -> bool:
        """More samples lift neither a failed try nor a masking warning."""
        undecided = [check for check in self.checks if check.verdict == "inconclusive"]
        return self.verdict != "fail" and any(not (check.attacks_failed or check.masked) for check in undecided)


def gate_evidence(catalogue: Catalogue, request: GateRequest, data: Data | str | None = None) -> Evidence:
    """It holds the baseline, then the candidate."""
    baseline = catalogue.one_model(request.baseline)
    candidate = catalogue.one_model(request.candidate)
    require_two_models(baseline, candidate)
    return gather(catalogue, [baseline, candidate], request.attacks, request.protocol, data)


def require_two_models(baseline: StoredModel, candidate: StoredModel) -> None:
    if baseline.hash == candidate.hash:
        raise HarnessError(
            f"{baseline.name} and {candidate.name} are the same model, so the gate would prove nothing. "
            "Set candidate to the new model; `harness list` shows them all."
        )


def gate_report(evidence: Evidence, max_drop: float, looks: Looks = ONE_LOOK) -> GateReport:
    if not evidence.columns:
        adaptive = usual_attack(evidence.domain, Purpose.ADAPTIVE)
        attack = adaptive.kind if adaptive else evidence.domain.first_attack
        raise HarnessError(f"No attack has run on either model. Add one, as in 'attacks=[{attack}]' fill=true.")
    checks = _checks(evidence, max_drop, looks)
    verdict = _overall(checks)
    undecided = [result for result in checks if result.verdict == verdict == "inconclusive"]
    failed = [result.metric for result in checks if result.verdict == "fail"]
    baseline, candidate = evidence.names
    return GateReport(
        verdict=verdict,
        baseline=baseline,
        candidate=candidate,
        max_drop=max_drop,
        samples=evidence.prefix,
        checks=checks,
        summary=SUMMARIES[verdict].format(limit=f"{100 * max_drop:g} points", failed=" and in ".join(failed)),
        remedies=[f"{result.metric}: {_remedy(result, evidence)}" for result in undecided],
        notes=_notes(evidence, checks, max_drop) + looks_notes(looks),
        warnings=warning_rows(evidence),
        looks=looks.sizes,
    )


def check(
    metric: str, scores: Scores, max_drop: float, checks: int, unanswered: ArrayLike = False, looks: Looks = ONE_LOOK
) -> Check:
    """Judge one accuracy.

    Args:
        metric: The check's name.
        scores: Those of the baseline, then those of the candidate.
        max_drop: The largest loss that passes.
        checks: How many the gate has. Passing needs every check, so it needs no correction; failing needs any one,
            so it gets Bonferroni's.
        unanswered: Where a score is open because of NaN outputs, and not because an attack failed.
        looks: The sample sizes at which it may be judged. The interval holds at all of them together.
    """
    baseline, candidate = scores.low.mean(1).tolist()
    drop = baseline - candidate
    upper_ends = difference_bounds(scores, looks.alpha_per_look(ALPHA))
    low = -float(upper_ends[1, 0])
    high = float(upper_ends[0, 1])
    corrected_low = -float(difference_bounds(scores, looks.alpha_per_look(ALPHA / checks))[1, 0])
    baseline_bounds = mean_bounds(scores[0])
    candidate_bounds = mean_bounds(scores[1])
    least, most = bounds_of_difference(baseline_bounds, candidate_bounds)
    attacks_failed = bool(((scores.low != scores.high) & ~np.asarray(unanswered)).any())
    result = Check(
        metric=metric,
        baseline=baseline,
        candidate=candidate,
        drop=drop,
        baseline_bounds=baseline_bounds,
        candidate_bounds=candidate_bounds,
        drop_bounds=(least, most),
        interval=(low, high),
        verdict="inconclusive",
        attacks_failed=attacks_failed,
        samples_needed=None,
    )
    if attacks_failed:
        return result
    if high <= max_drop:
        return replace(result, verdict="pass")
    if corrected_low > max_drop:
        return replace(result, verdict="fail")
    if least <= max_drop < most:
        return replace(result, nan_outputs=True)
    if abs(max_drop - drop) <= 1e-9:
        return result
    margin = high - drop if drop < max_drop else drop - corrected_low
    return replace(result, samples_needed=samples_to_show(max_drop - drop, margin, scores.low.shape[1]))


def _checks(evidence: Evidence, max_drop: float, looks: Looks) -> list[Check]:
    accuracy = Accuracy(evidence)
    count = 1 + len(accuracy.worst_cases)
    unanswered = accuracy.clean.high > accuracy.clean.low
    checks = [check("clean accuracy", accuracy.clean, max_drop, count, unanswered, looks)]
    for case in accuracy.worst_cases:
        metric = f"worst case, {case.name} ({', '.join(case.attacks)})"
        result = check(metric, case.survived, max_drop, count, unanswered[:, case.counted], looks)
        columns = [column for column in evidence.columns if column.choice.label in case.attacks]
        # One attack without a warning is evidence enough, since the worst case includes it.
        masked = columns and all(evidence.checks_fired(evidence.models[1], column) for column in columns)
        if masked and result.verdict == "pass":
            result = replace(result, verdict="inconclusive", masked=True)
        checks.append(result)
    return checks


def _overall(checks: list[Check]) -> Verdict:
    verdicts = {result.verdict for result in checks}
    if "fail" in verdicts:
        return "fail"
    return "inconclusive" if "inconclusive" in verdicts else "pass"


def _notes(evidence: Evidence, checks: list[Check], max_drop: float) -> list[str]:
    notes = notes_on_bounds(evidence)
    for result in checks:
        if not result.baseline_bounds[1]:
            notes.append(f"{result.metric}: the baseline is at 0%, so nothing can drop.")
        if result.verdict == "inconclusive" and not result.attacks_failed and result.interval[0] > max_drop:
            notes.append(
                f"{result.metric}: its interval is for this check alone. With all {len(checks)} checks allowed for, "
                "a drop beyond max_drop is not shown."
            )
    if evidence.prefix < evidence.samples_wanted:
        notes.append(f"The runs share only {evidence.prefix} of {evidence.samples_wanted} samples; see fill=true.")
    return notes + notes_on_sources(evidence) + evidence.notes + evidence.damage_notes


def _remedy(result: Check, evidence: Evidence) -> str:
    test_size = evidence.first_run.test_size
    if result.masked:
        return "every attack on the candidate is in doubt. Run the warnings' attacks on both models."
    if result.attacks_failed:
        return (
            "an attack failed on some samples, as the notes say. "
            "Gate on one that runs on both models, with attacks=[...] fill=true."
        )
    if result.nan_outputs:
        return "the drop depends on the samples with NaN outputs. Fix the model that gives them."
    needed = result.samples_needed
    if needed and needed <= test_size:
        return f"about {needed:,} samples should settle it. Add settle=true, or protocol.samples={needed} fill=true."
    estimate = f"about {needed:,} samples should settle it" if needed else "the drop equals max_drop on these samples"
    if evidence.prefix < test_size:
        return f"{estimate}, and the data has {test_size:,}. Try settle=true, or another max_drop."
    enough = result.interval[1] + 0.0005
    return f"{estimate}, and all {test_size:,} are in use. It takes a larger test set, or max_drop={enough:.3f}."
