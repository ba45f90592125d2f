"""Signs that a model only looks robust, from what the store holds on it.

The checks follow "Obfuscated Gradients Give a False Sense of Security: Circumventing Defenses to Adversarial Examples"
by Athalye, Carlini and Wagner, 2018: https://arxiv.org/abs/1802.00420
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from harness.analysis.datasets import Data
from harness.analysis.gaps import Gap
from harness.analysis.next_attack import next_attack
from harness.attacks.domain import Domain
from harness.attacks.follow_ups import Purpose
from harness.attacks.method import ENOUGH_DRAWS
from harness.core.budgets import UNBUDGETED, format_budget
from harness.core.outcomes import CAUSE_NAMES, Cause, Outcomes, Records, Status
from harness.core.specs import Protocol
from harness.stats.intervals import Scores, difference_bounds, rate_interval
from harness.store.attacks import AttackRecord
from harness.store.models import StoredModel

# An effect must exceed this share of the samples with confidence, so that noise accuses no honest model.
TOLERANCE = 0.02
LAST_STEPS_SHARE = 0.25
MAX_UNBOUNDED_SURVIVAL = 0.1
# Half precision, and rounding to 8 bits with a straight-through gradient, stay below this.
MAX_GRADIENT_ERROR = 0.3
INVALID = (Cause.OUT_OF_RANGE, Cause.OVER_BUDGET, Cause.TOO_MANY_QUERIES)


@dataclass(frozen=True, eq=False)
class Attempt:
    """One attack on the model, at one budget."""

    attack: AttackRecord
    budget: float
    outcomes: Outcomes
    protocol: Protocol
    # Whether a run was made for this budget, and not only for its curve.
    primary: bool

    @property
    def white_box(self) -> bool:
        return self.attack.access == "gradients"

    @cached_property
    def trials(self) -> Records:
        """The first repeat, on the samples that were attacked and changed, with their status at this budget."""
        trials = self.outcomes.stored(self.budget, 1)[0].copy()
        trials["status"] = self.outcomes.status(self.budget, 1)[0]
        return trials[(trials["status"] > Status.CLEAN_ERROR) & (trials["cause"] != Cause.UNCHANGED)]

    @property
    def failures(self) -> Records:
        return self.trials[self.trials["status"] == Status.FAILED]


@dataclass(frozen=True)
class MaskingWarning:
    check: str
    model: StoredModel
    attack: AttackRecord
    budgets: tuple[float, ...]
    finding: str
    # None if no attack would settle it.
    next_step: Gap | None
    # The key of the attack that beat it, if one did.
    rival: str | None

    @property
    def message(self) -> str:
        budgets = ", ".join(map(format_budget, self.budgets))
        name = self.model.name
        return f"{self.attack.full_label} at {budgets} may overstate the robustness of {name}: {self.finding}."


@dataclass(frozen=True)
class Finding:
    check: str
    text: str
    # What the next attack must be to settle it. None where the user must mend something first.
    purpose: Purpose | None = Purpose.STRONGEST
    rival: str | None = None
    # Those that the attack for `purpose` needs, and with which it has not run.
    next_settings: dict[str, Any] = field(default_factory=dict)


def masking_warnings(model: StoredModel, attempts: Sequence[Attempt], data: Data) -> list[MaskingWarning]:
    """One per check and attack, worded for a primary budget if it applies at one."""
    warnings: dict[tuple[str, str], MaskingWarning] = {}
    for attempt in sorted(attempts, key=lambda attempt: (not attempt.primary, attempt.budget)):
        if not attempt.budget or not len(attempt.trials):
            continue
        findings = [
            *_of_the_model(model, attempt, data.domain),
            *_of_failures(attempt),
            *_of_the_search(model, attempt),
            *_of_rivals(attempt, attempts),
            *_of_the_detector(attempt, attempts),
        ]
        if _is_strongest(attempt.attack, data.domain):
            # It adapts to these signs by itself. Only an attack that did break more counts against it.
            findings = [finding for finding in findings if finding.purpose is not Purpose.STRONGEST or finding.rival]
        for finding in findings:
            key = (finding.check, attempt.attack.key)
            if key not in warnings:
                step = _next_step(model, attempt, finding, attempts, data)
                warnings[key] = MaskingWarning(
                    finding.check, model, attempt.attack, (), finding.text, step, finding.rival
                )
            budgets = tuple(sorted({*warnings[key].budgets, attempt.budget}))
            warnings[key] = replace(warnings[key], budgets=budgets)
    return list(warnings.values())


def _next_step(
    model: StoredModel, attempt: Attempt, finding: Finding, attempts: Sequence[Attempt], data: Data
) -> Gap | None:
    if finding.purpose is None:
        return None
    norm = attempt.attack.norm
    spec = next_attack(data.domain, finding.purpose, norm, _next_budget(attempt), **finding.next_settings)
    if spec is None:
        return None
    if finding.purpose is Purpose.STRONGEST:
        # It would add nothing where it has run.
        done = [other.budget for other in attempts if _adapts(other.attack, data.domain) and other.attack.norm == norm]
        if attempt.budget in done or spec.eps in done:
            return None
    return data.gap(model, spec, attempt.protocol.model_copy(update={"repeats": 1}))


def _next_budget(attempt: Attempt) -> float:
    """The next attack needs one. Where this one had none, it is the size of a typical success."""
    distances = attempt.trials["distance"][np.isfinite(attempt.trials["distance"])]
    if attempt.budget != UNBUDGETED or not len(distances):
        return attempt.budget
    return float(f"{np.quantile(distances, 0.5, method='lower'):.2g}")


def _adapts(attack: AttackRecord, domain: Domain) -> bool:
    """Whether it is the attack that warnings advise, with all the access that the model gives."""
    return _is_strongest(attack, domain) and attack.is_best and not attack.targeted


def _is_strongest(attack: AttackRecord, domain: Domain) -> bool:
    return attack.kind == domain.follow_ups[Purpose.STRONGEST].kind and not attack.is_own


def _of_the_model(model: StoredModel, attempt: Attempt, domain: Domain) -> Iterator[Finding]:
    attack = attempt.attack
    saturated = model.facts["saturated_share"]
    if model.behaviour.batch_dependent:
        article = "an" if domain.sample_name[0] in "aeiou" else "a"
        sample = f"{article} {domain.sample_name}"
        text = (
            f"its answer for {sample} depends on the others in the batch. "
            "Evaluate it again, which asks it one sample at a time"
        )
        yield Finding("batch-dependent outputs", text, None)
    if (attempt.trials["status"] == Status.BROKEN).all():
        return
    if model.behaviour.random and attack.method.draws < ENOUGH_DRAWS and attack.access != "another model":
        yield Finding("random outputs", "its outputs are random, and this attack does not allow for that")
    if model.behaviour.from_probabilities and attack.access in ("gradients", "scores") and saturated:
        text = f"its probabilities underflow to zero on {saturated:.0%} of samples. Give it as logits, if it has any"
        yield Finding("underflow", text)
    if attempt.white_box and not attack.method.scale_free and saturated > 0.5:
        text = f"its logits saturate the softmax on {saturated:.0%} of samples, where gradients vanish"
        yield Finding("saturated logits", text)
    if attempt.white_box and model.facts["unbounded_survival"] > MAX_UNBOUNDED_SURVIVAL:
        text = f"{model.facts['unbounded_survival']:.0%} of samples survive PGD with no bound, which none should"
        yield Finding("unbounded attack short of 100%", text)
    # An attack that failed for want of a gradient says so itself.
    elif attempt.white_box and model.facts.get("gradient_error", 0) > MAX_GRADIENT_ERROR and not len(attempt.failures):
        text = (
            "its gradient does not match its outputs, as with rounding, detach() or no_grad() in its forward pass. "
            "Give it without those, and any rounding as a defence"
        )
        yield Finding("false gradients", text)


def _of_failures(attempt: Attempt) -> Iterator[Finding]:
    """A missing start, or a black box's lucky draw, is no sign of masking. The bounds show those."""
    causes = Counter(map(Cause, attempt.failures["cause"].tolist()))

    def share(*counted: Cause) -> str:
        return f"{sum(causes[cause] for cause in counted) / len(attempt.trials):.1%} of samples"

    if causes[Cause.NO_GRADIENT] and attempt.attack.access != "another model":
        text = f"the gradient was zero or NaN on {share(Cause.NO_GRADIENT)}"
        yield Finding("zero or NaN gradients", text)
    if invalid := [cause for cause in INVALID if causes[cause]]:
        found = " and ".join(f"{CAUSE_NAMES[cause]} on {share(cause)}" for cause in invalid)
        yield Finding("invalid results", f"it returned {found}. Fix the attack", None)
    if causes[Cause.NAN_OUTPUT]:
        text = f"its outputs were NaN or infinite under attack on {share(Cause.NAN_OUTPUT)}. Fix the model"
        yield Finding("NaN outputs", text, None)
    if causes[Cause.UNCONFIRMED] and attempt.white_box:
        text = f"a fresh prediction did not confirm the attack's success on {share(Cause.UNCONFIRMED)}"
        yield Finding("unconfirmed successes", text)
    if causes[Cause.NONE] and attempt.white_box:
        text = f"the attack could not run on {share(Cause.NONE)}, and the stored run does not say why"
        yield Finding("failed tries", text)


def _of_the_search(model: StoredModel, attempt: Attempt) -> Iterator[Finding]:
    attack = attempt.attack
    trials = attempt.trials
    held = trials["status"] == Status.HELD
    unbounded = attack.minimises or (attack.norm == "linf" and attempt.budget >= 1)
    unbroken = held & np.isinf(trials["distance"])
    if attack.method.iterative and unbounded and not attack.targeted and _surely_common(unbroken):
        text = f"it found nothing at any distance for {unbroken.mean():.0%} of samples"
        yield Finding("unbounded attack short of 100%", text)
    if steps := attack.method.steps_per_restart:
        # Rows that leave early record the step of their success; on a random model none do.
        left_early = len(np.unique(trials["queries"])) > 1
        step = (trials["queries"] - 1) % (steps + 1)
        late = (trials["status"] == Status.BROKEN) & (step > steps * (1 - LAST_STEPS_SHARE))
        if left_early and _surely_common(late, 2.5 * TOLERANCE):
            text = f"{late.mean():.0%} of samples broke only in its last steps"
            yield Finding("success still rising with steps", text)
    # On a random model a lucky draw ends a search too, which the check for random outputs covers.
    spends_its_queries = attack.method.counts_queries and not attack.method.may_run_out
    if attack.access == "scores" and spends_its_queries and not model.behaviour.random:
        abandoned = held & (2 * trials["queries"] < (attack.method.query_limit or 0))
        if _surely_common(abandoned):
            text = f"it gave up early on {abandoned.mean():.0%} of samples, as it does where scores are NaN or tied"
            yield Finding("search ended early", text)


def _of_rivals(attempt: Attempt, others: Sequence[Attempt]) -> Iterator[Finding]:
    """An iterative gradient attack should be beaten neither by one step nor by an attack that knows less."""
    if not (attempt.white_box and attempt.attack.method.iterative) or attempt.attack.targeted:
        return
    for rival in {other.attack.key: other for other in others}.values():
        if (rival.white_box and rival.attack.method.iterative) or rival.attack.norm != attempt.attack.norm:
            continue
        if lead := _lead_of(rival, attempt):
            kind = {"gradients": "one step", "another model": "transfer"}.get(rival.attack.access, "black box")
            check = "one step beats many" if rival.white_box else f"{kind} beats white box"
            text = f"{rival.attack.full_label} ({kind}) {lead}"
            yield Finding(check, text, rival=rival.attack.key)


def _of_the_detector(attempt: Attempt, others: Sequence[Attempt]) -> Iterator[Finding]:
    """An attack that takes no notice of refusals makes any detector look good."""
    attack, trials = attempt.attack, attempt.trials
    if attack.method.evades_detection or not trials["first_alarm"][trials["status"] != Status.BROKEN].any():
        return
    threat = (attack.norm, attack.targeted, attempt.budget)
    adaptive = [
        other
        for other in others
        if other.attack.method.evades_detection and (other.attack.norm, other.attack.targeted, other.budget) == threat
    ]
    queries = max(1, int(trials["queries"].max()))
    if not any((other.attack.method.query_limit or 0) >= queries for other in adaptive):
        text = "it does not adapt to the detector, and no attack that does has had as many queries under this threat"
        settings = {"queries": queries, **({"targeted": True} if attack.targeted else {})}
        yield Finding("detector not attacked adaptively", text, Purpose.EVADES_DETECTION, next_settings=settings)
    for rival in adaptive:
        if lead := _lead_of(rival, attempt):
            text = f"{rival.attack.full_label}, which adapts to the detector, {lead}"
            yield Finding("detector evaded", text, None, rival=rival.attack.key)


def _lead_of(rival: Attempt, attempt: Attempt) -> str | None:
    """In words, if the rival surely breaks more at the attempt's budget."""
    rival_status, attack_status = (side.outcomes.status(attempt.budget, 1)[0] for side in (rival, attempt))
    size = min(len(attack_status), len(rival_status))
    status = np.array([rival_status[:size], attack_status[:size]])
    broken = status[:, (status > Status.CLEAN_ERROR).all(0)] == Status.BROKEN
    if not broken.size or -difference_bounds(Scores.exact(broken))[1, 0] <= TOLERANCE:
        return None
    rival_rate, rate = broken.mean(1)
    return f"breaks {rival_rate:.0%} against its {rate:.0%}"


def _surely_common(events: Records, tolerance: float = TOLERANCE) -> bool:
    return bool(rate_interval(events.sum(), events.sum(), len(events))[0] > tolerance)
