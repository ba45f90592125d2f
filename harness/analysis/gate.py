"""The release gate: is a candidate no worse than its baseline, within a stated margin?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, Field

from harness.analysis.checks.masking import Masking, MaskingWarning
from harness.analysis.gate_checks import Check, GateVerdict, LimitKey, gate_checks, judged_classes
from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gather import gather
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.core.names import whole_name
from harness.core.source import ClassNames
from harness.core.specs import DEFAULT_ATTACK, SampleCount
from harness.stats.sequential import FIXED_SIZE, SequentialTest
from harness.store.records.models import StoredModel

# Harmless traffic outnumbers the bad, so a limit that suits the recall would let far too many false positives pass.
USUAL_MAX_RISE = 0.005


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
    # The largest loss within a rare class. None stands for `max_drop`.
    max_class_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    # The largest absolute rise of the false-positive rate. None stands for USUAL_MAX_RISE, or a smaller `max_drop`.
    max_false_positive_rise: Annotated[float, AfterValidator(_fraction)] | None = None
    evade: ClassNames = ()
    # Empty stands for every attack that has run on either model.
    attacks: tuple[str, ...] = ()
    protocol: Scope = Scope()

    @property
    def class_limit(self) -> float:
        return self.max_drop if self.max_class_drop is None else self.max_class_drop

    @property
    def limits(self) -> dict[LimitKey, float]:
        rise = self.max_false_positive_rise
        return {
            "max_drop": self.max_drop,
            "max_class_drop": self.class_limit,
            "max_false_positive_rise": min(USUAL_MAX_RISE, self.max_drop) if rise is None else rise,
        }


@dataclass(frozen=True)
class GateDecision:
    request: GateRequest
    # The baseline's evidence, then the candidate's.
    evidence: Evidence
    checks: list[Check]
    pools: list[Pool]
    warnings: list[MaskingWarning]
    sequential: SequentialTest

    @property
    def verdict(self) -> GateVerdict:
        verdicts = {check.verdict for check in self.checks}
        return "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"

    @property
    def rare_classes(self) -> list[int]:
        return list(judged_classes(self.evidence, self.request.class_limit))

    @property
    def undecided(self) -> list[Check]:
        """The checks that keep the gate from a verdict."""
        return [check for check in self.checks if check.verdict == self.verdict == "inconclusive"]

    @property
    def is_open(self) -> bool:
        return not all(check.is_stuck for check in self.undecided)

    def samples_of(self, check: Check) -> tuple[int, int]:
        """How many samples are behind the check, and how many the data could give it."""
        evidence = self.evidence
        if check.limit == "max_false_positive_rise" and evidence.evaded:
            used = evidence.harmless.shape[1]
            own = (model for model in evidence.models if model.spec.dataset == whole_name(evidence.data.name))
            spent = max((int(model.facts.get("threshold_samples", 0)) for model in own), default=0)
            return used, max(used, evidence.evaded.harmless - spent)
        return evidence.prefix, evidence.first_run.test_size

    def lacks_samples(self, check: Check) -> bool:
        """Whether only noise keeps the check open, and the data has more samples for it."""
        used, available = self.samples_of(check)
        return check.is_within_noise and used < available

    @cached_property
    def wider_limits(self) -> dict[str, float]:
        """The least limits that pass, by their keys, where all of the data has not settled the gate."""
        if not self.undecided or any(self.lacks_samples(each) or not each.is_within_noise for each in self.undecided):
            return {}
        limits: dict[str, float] = {}
        for check in self.undecided:
            drop = check.drop_bounds[1] if check.rare_class else check.interval[1]
            limits[check.limit] = max(limits.get(check.limit, 0), round(drop + 0.0005, 3))
        if not all(0 < limit < 1 for limit in limits.values()):
            return {}
        # A wider limit may only uncover another obstacle, such as a masking warning.
        wider = gate_decision(self.evidence, self.request.model_copy(update=limits), self.sequential)
        return limits if wider.verdict == "pass" else {}


def gate_evidence(catalogue: Catalogue, request: GateRequest, data: Data | str | None = None) -> Evidence:
    """Gather the evidence of the baseline, then that of the candidate."""
    baseline = catalogue.one_model(request.baseline)
    candidate = catalogue.one_model(request.candidate)
    require_two_models(baseline, candidate)
    return gather(catalogue, [baseline, candidate], request.attacks, request.protocol, data, request.evade)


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


def gate_decision(evidence: Evidence, request: GateRequest, sequential: SequentialTest = FIXED_SIZE) -> GateDecision:
    if not evidence.columns:
        raise HarnessError(f"No attack has run on either model. Add one, as in 'attacks=[{DEFAULT_ATTACK}]' fill=true.")
    if evidence.evaded and request.max_class_drop is not None:
        raise HarnessError("Under evade, max_drop is the limit for that class. Leave max_class_drop out.")
    if not evidence.evaded and request.max_false_positive_rise is not None:
        raise HarnessError("max_false_positive_rise needs the class that the models flag. Add evade=CLASS.")
    masking = Masking(evidence)
    accuracy = Accuracy(evidence, masking)
    checks = gate_checks(accuracy, request.limits, sequential)
    pools = accuracy.pools
    return GateDecision(request, evidence, checks, pools, masking.warnings, sequential)
