"""The release gate: is a candidate no worse than its baseline, within a stated margin?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from harness.analysis.datasets import Data
from harness.analysis.document import WarningRow
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gate_checks import Check, Verdict, equal_pool, gate_checks, judged_classes
from harness.analysis.gathering import gather
from harness.analysis.notes import notes_on_bounds, notes_on_sources, warning_rows
from harness.analysis.pool_advice import notes_on_gradients, strongest_advice, worst_case_advice
from harness.analysis.pools import Pool, Pools
from harness.analysis.selection import Catalogue
from harness.analysis.settling import looks_notes
from harness.core.budgets import frozen_text
from harness.core.dataset import class_name
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.core.specs import DEFAULT_ATTACK, SampleCount
from harness.stats.looks import ONE_LOOK, Looks
from harness.store.models import StoredModel

SUMMARIES = {
    "pass": "PASS: every drop is within {limit}.",
    "fail": "FAIL: a drop is beyond {limit}, in {failed}.",
    "inconclusive": "INCONCLUSIVE: a drop beyond {limit} can be neither ruled out nor shown.",
}
PASS_WITH_RARE_CLASSES = (
    "PASS: every drop over all samples is within {limit}, and no rare class shows one beyond {rare}."
)
CLASSES_NAMED = 8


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
    # The same within a rare class. None stands for `max_drop`.
    max_class_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    # Empty stands for every attack that has run on either model.
    attacks: tuple[str, ...] = ()
    protocol: Scope = Scope()

    @property
    def class_limit(self) -> float:
        return self.max_drop if self.max_class_drop is None else self.max_class_drop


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
        """More samples lift no failed try, masking warning or unequal access."""
        undecided = [check for check in self.checks if check.verdict == "inconclusive"]
        stuck = [check.attacks_failed or check.masked or check.unequal_access for check in undecided]
        return self.verdict != "fail" and not all(stuck)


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


def with_rare_classes(evidence_of: Callable[[SampleCount | None], Evidence], request: GateRequest) -> Evidence:
    """The evidence on the default number of samples, or on as many more as hold enough of each rare class."""
    evidence = evidence_of(None)
    while (needed := max(judged_classes(evidence, request.class_limit).values(), default=0)) > evidence.samples_wanted:
        evidence = evidence_of(needed)
    return evidence


def gate_report(evidence: Evidence, request: GateRequest, looks: Looks = ONE_LOOK) -> GateReport:
    if not evidence.columns:
        raise HarnessError(f"No attack has run on either model. Add one, as in 'attacks=[{DEFAULT_ATTACK}]' fill=true.")
    checks = gate_checks(evidence, request.max_drop, request.class_limit, looks)
    verdict = _overall(checks)
    undecided = [result for result in checks if result.verdict == verdict == "inconclusive"]
    baseline, candidate = evidence.names
    return GateReport(
        verdict=verdict,
        baseline=baseline,
        candidate=candidate,
        max_drop=request.max_drop,
        samples=evidence.prefix,
        checks=checks,
        summary=_summary(evidence, checks, request),
        remedies=[f"{result.metric}: {_remedy(result, evidence)}" for result in undecided]
        + _wider_limits(undecided, evidence),
        notes=_notes(evidence, checks, request) + looks_notes(looks),
        warnings=warning_rows(evidence),
        looks=looks.sizes,
    )


def _overall(checks: list[Check]) -> Verdict:
    verdicts = {result.verdict for result in checks}
    if "fail" in verdicts:
        return "fail"
    return "inconclusive" if "inconclusive" in verdicts else "pass"


def _summary(evidence: Evidence, checks: list[Check], request: GateRequest) -> str:
    verdict = _overall(checks)
    limit, class_limit = (f"{100 * drop:g} points" for drop in (request.max_drop, request.class_limit))
    if verdict == "pass" and judged_classes(evidence, request.class_limit):
        return PASS_WITH_RARE_CLASSES.format(limit=limit, rare=class_limit)
    deciding = [result for result in checks if result.verdict == verdict]
    limits = dict.fromkeys(class_limit if result.rare_class else limit for result in deciding)
    return SUMMARIES[verdict].format(limit=" or ".join(limits), failed=" and in ".join(row.metric for row in deciding))


def _notes(evidence: Evidence, checks: list[Check], request: GateRequest) -> list[str]:
    notes = notes_on_bounds(evidence)
    if rare := list(judged_classes(evidence, request.class_limit)):
        labels = evidence.samples["label"][: evidence.prefix]
        sizes = [f"{class_name(evidence.class_names, label)} ({(labels == label).sum():,})" for label in rare]
        more = f" and {len(rare) - CLASSES_NAMED:,} more" if len(rare) > CLASSES_NAMED else ""
        notes.append(f"Each rare class is also judged alone, on its samples: {', '.join(sizes[:CLASSES_NAMED])}{more}.")
    for result in checks:
        if result.rare_class:
            continue
        if not result.baseline_bounds[1]:
            notes.append(f"{result.metric}: the baseline is at 0%, so nothing can drop.")
        if result.verdict == "inconclusive" and not result.attacks_failed and result.interval[0] > request.max_drop:
            notes.append(
                f"{result.metric}: its interval is for this check alone. With all checks allowed for, "
                "a drop beyond max_drop is not shown."
            )
    pools = _pools(evidence)
    notes += [f"{pool.name}: {frozen_text(pool.frozen_features)}" for pool in pools if pool.frozen_features]
    if advice := worst_case_advice(pools):
        notes.append(f"Weak attacks alone may miss a drop. {advice}")
    notes += notes_on_gradients(pools)
    if evidence.prefix < evidence.samples_wanted:
        notes.append(f"The runs share only {evidence.prefix} of {evidence.samples_wanted} samples; see fill=true.")
    return notes + notes_on_sources(evidence) + evidence.notes + evidence.damage_notes


def _pools(evidence: Evidence) -> list[Pool]:
    return Pools(evidence, evidence.prefix).of(evidence.columns)


def _remedy_for_access(evidence: Evidence) -> str:
    cause = "the attacks saw more of one model than of the other, which could explain the result."
    if lacking := [pool for pool in _pools(evidence) if pool.showed_less.any() and not equal_pool(pool)]:
        return f"{cause} {strongest_advice(lacking, 'To gate at equal access too')}".rstrip()
    return f"{cause} At equal access no such drop is shown. Give the baseline in a form that shows as much."


def _remedy(result: Check, evidence: Evidence) -> str:
    test_size = evidence.first_run.test_size
    if result.too_few_samples:
        return f"too few of its samples were attacked. Add protocol.samples={result.samples_needed} fill=true."
    if result.masked:
        return "every attack on the candidate is in doubt. Run the warnings' attacks on both models."
    if result.unequal_access:
        return _remedy_for_access(evidence)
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
    key = "max_class_drop" if result.rare_class else "max_drop"
    estimate = f"about {needed:,} samples should settle it" if needed else f"the drop equals {key} on these samples"
    if evidence.prefix < test_size:
        return f"{estimate}, and the data has {test_size:,}. Try settle=true."
    return f"{estimate}, and all {test_size:,} are in use. It takes a larger test set."


def _wider_limits(undecided: list[Check], evidence: Evidence) -> list[str]:
    """The limits within which the checks that the data cannot settle would lie, and what those accept."""
    beyond_the_data = [
        check
        for check in undecided
        if not (
            check.too_few_samples or check.masked or check.unequal_access or check.attacks_failed or check.nan_outputs
        )
        if not (check.samples_needed and check.samples_needed <= evidence.first_run.test_size)
    ]
    drops = {
        ("max_drop", "overall"): [check.interval[1] for check in beyond_the_data if not check.rare_class],
        ("max_class_drop", "in a rare class"): [check.drop_bounds[1] for check in beyond_the_data if check.rare_class],
    }
    limits = {names: round(max(each) + 0.0005, 3) for names, each in drops.items() if 0 < max(each, default=0) < 0.999}
    if not limits:
        return []
    keys = " ".join(f"{key}={limit:g}" for (key, _), limit in limits.items())
    losses = " and ".join(f"{100 * limit:g} points {where}" for (_, where), limit in limits.items())
    return [f"Or set {keys}, which accepts a candidate that may be less accurate than the baseline by {losses}."]
