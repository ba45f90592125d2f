"""Signs that a model only looks robust to one attack, from what the store holds on it.

The checks follow "Obfuscated Gradients Give a False Sense of Security: Circumventing Defenses to Adversarial Examples"
by Athalye, Carlini and Wagner, 2018: https://arxiv.org/abs/1802.00420
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from harness.core.outcomes import Cause, Outcomes, Records, Status
from harness.core.specs import Protocol
from harness.protocol.suggested_attacks import Purpose
from harness.protocol.traits import ENOUGH_DRAWS
from harness.stats.intervals import Scores, difference_bounds, rate_interval
from harness.store.records.attacks import AttackRecord
from harness.store.records.models import StoredModel

# An effect must exceed this share of the samples with confidence, so that noise accuses no honest model.
TOLERANCE = 0.02
LAST_STEPS_SHARE = 0.25
MAX_UNBOUNDED_SURVIVAL = 0.1
# Half precision, and rounding to 8 bits with a straight-through gradient, stay below this.
MAX_GRADIENT_ERROR = 0.3
INVALID = (Cause.OUT_OF_RANGE, Cause.OVER_BUDGET, Cause.TOO_MANY_QUERIES)


class Sign(StrEnum):
    """The values are the names of the checks in reports."""

    BATCH_DEPENDENT = "batch-dependent outputs"
    RANDOM = "random outputs"
    UNDERFLOW = "underflow"
    SATURATED = "saturated logits"
    SURVIVES_UNBOUNDED = "unbounded attack short of 100%"
    FALSE_GRADIENTS = "false gradients"
    NO_GRADIENTS = "zero or NaN gradients"
    INVALID_RESULTS = "invalid results"
    NAN_OUTPUTS = "NaN outputs"
    UNCONFIRMED = "unconfirmed successes"
    FAILED_TRIES = "failed tries"
    STILL_RISING = "success still rising with steps"
    ENDED_EARLY = "search ended early"
    BEATEN_BY_ONE_STEP = "one step beats many"
    BEATEN_BY_TRANSFER = "transfer beats white box"
    BEATEN_BY_BLACK_BOX = "black box beats white box"
    NOT_ADAPTIVE = "detector not attacked adaptively"
    DETECTOR_EVADED = "detector evaded"
    FALSE_PROOF = "false proof"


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
class Finding:
    sign: Sign
    # The share of the samples that show the sign. With a rival, the share that the attack itself broke.
    share: float = 0
    # What the next attack must be to settle it. None where the user must mend something first.
    purpose: Purpose | None = Purpose.STRONGEST
    # The settings that the attack for `purpose` needs, and with which it has not run.
    next_settings: dict[str, Any] = field(default_factory=dict)
    # The attack that broke more, and its share.
    rival: AttackRecord | None = None
    rival_share: float = 0
    # For invalid results, the share of each cause.
    causes: dict[Cause, float] = field(default_factory=dict)
    # Whether the share was measured when the model was stored, and not by this attack.
    from_probe: bool = False


def findings_on(model: StoredModel, attempt: Attempt, others: Sequence[Attempt]) -> Iterator[Finding]:
    """Run every check on one attempt. `others` are all the attempts on the model."""
    yield from _of_the_model(model, attempt)
    yield from _of_failures(attempt)
    yield from _of_the_search(model, attempt)
    yield from _of_rivals(attempt, others)
    yield from _of_the_detector(attempt, others)


def _of_the_model(model: StoredModel, attempt: Attempt) -> Iterator[Finding]:
    attack = attempt.attack
    saturated, survival = model.facts["saturated_share"], model.facts.get("unbounded_survival", 0)
    if model.behaviour.batch_dependent:
        yield Finding(Sign.BATCH_DEPENDENT, purpose=None)
    if (attempt.trials["status"] == Status.BROKEN).all():
        return
    if model.behaviour.random and attack.method.draws < ENOUGH_DRAWS and attack.access != "another model":
        yield Finding(Sign.RANDOM)
    if model.behaviour.from_probabilities and attack.access in ("gradients", "scores") and saturated:
        yield Finding(Sign.UNDERFLOW, saturated)
    if attempt.white_box and not attack.method.scale_free and saturated > 0.5:
        yield Finding(Sign.SATURATED, saturated)
    if attempt.white_box and survival > MAX_UNBOUNDED_SURVIVAL:
        yield Finding(Sign.SURVIVES_UNBOUNDED, survival, from_probe=True)
    # An attack that failed for want of a gradient says so itself.
    elif attempt.white_box and model.facts.get("gradient_error", 0) > MAX_GRADIENT_ERROR and not len(attempt.failures):
        yield Finding(Sign.FALSE_GRADIENTS)


def _of_failures(attempt: Attempt) -> Iterator[Finding]:
    """A missing start, or a black box's lucky draw, is no sign of masking. The bounds show those."""
    counts = Counter(attempt.failures["cause"].tolist())
    shares = {cause: counts[cause] / len(attempt.trials) for cause in Cause}
    if shares[Cause.NO_GRADIENT] and attempt.attack.access != "another model":
        yield Finding(Sign.NO_GRADIENTS, shares[Cause.NO_GRADIENT])
    # Our attacks break the schema only where the clean row does, which is no fault of theirs.
    faults = (*INVALID, Cause.BREAKS_SCHEMA) if attempt.attack.is_users else INVALID
    if invalid := {cause: shares[cause] for cause in faults if shares[cause]}:
        yield Finding(Sign.INVALID_RESULTS, purpose=None, causes=invalid)
    if shares[Cause.NAN_OUTPUT]:
        yield Finding(Sign.NAN_OUTPUTS, shares[Cause.NAN_OUTPUT], purpose=None)
    if shares[Cause.UNCONFIRMED] and attempt.white_box:
        yield Finding(Sign.UNCONFIRMED, shares[Cause.UNCONFIRMED])
    if shares[Cause.NONE] and attempt.white_box:
        yield Finding(Sign.FAILED_TRIES, shares[Cause.NONE])


def _of_the_search(model: StoredModel, attempt: Attempt) -> Iterator[Finding]:
    attack = attempt.attack
    trials = attempt.trials
    held = trials["status"] == Status.HELD
    unbounded = attack.minimises or (attack.norm == "linf" and attempt.budget >= 1)
    unbroken = held & np.isinf(trials["distance"])
    if attack.method.iterative and unbounded and not attack.targeted and _surely_common(unbroken):
        yield Finding(Sign.SURVIVES_UNBOUNDED, unbroken.mean())
    if steps := attack.method.steps_per_restart:
        # Rows that leave early record the step of their success; on a random model none do.
        left_early = len(np.unique(trials["queries"])) > 1
        step = (trials["queries"] - 1) % (steps + 1)
        late = (trials["status"] == Status.BROKEN) & (step > steps * (1 - LAST_STEPS_SHARE))
        if left_early and _surely_common(late, 2.5 * TOLERANCE):
            yield Finding(Sign.STILL_RISING, late.mean())
    # On a random model a lucky draw ends a search too, which the check for random outputs covers.
    spends_its_queries = attack.method.counts_queries and not attack.method.may_run_out
    if attack.access == "scores" and spends_its_queries and not model.behaviour.random:
        abandoned = held & (2 * trials["queries"] < (attack.method.query_limit or 0))
        if _surely_common(abandoned):
            yield Finding(Sign.ENDED_EARLY, abandoned.mean())


def _of_rivals(attempt: Attempt, others: Sequence[Attempt]) -> Iterator[Finding]:
    """An iterative gradient attack should be beaten neither by one step nor by an attack that knows less."""
    if not (attempt.white_box and attempt.attack.method.iterative) or attempt.attack.targeted:
        return
    for rival in {other.attack.key: other for other in others}.values():
        if (rival.white_box and rival.attack.method.iterative) or rival.attack.norm != attempt.attack.norm:
            continue
        if lead := _lead_of(rival, attempt):
            signs = {"gradients": Sign.BEATEN_BY_ONE_STEP, "another model": Sign.BEATEN_BY_TRANSFER}
            sign = signs.get(rival.attack.access, Sign.BEATEN_BY_BLACK_BOX)
            yield Finding(sign, lead[0], rival=rival.attack, rival_share=lead[1])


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
        settings = {"queries": queries, **({"targeted": True} if attack.targeted else {})}
        yield Finding(Sign.NOT_ADAPTIVE, purpose=Purpose.EVADES_DETECTION, next_settings=settings)
    for rival in adaptive:
        if lead := _lead_of(rival, attempt):
            yield Finding(Sign.DETECTOR_EVADED, lead[0], purpose=None, rival=rival.attack, rival_share=lead[1])


def _lead_of(rival: Attempt, attempt: Attempt) -> tuple[float, float] | None:
    """The shares that the attempt and the rival broke, if the rival surely breaks more at the attempt's budget."""
    rival_status, attack_status = (side.outcomes.status(attempt.budget, 1)[0] for side in (rival, attempt))
    size = min(len(attack_status), len(rival_status))
    status = np.array([rival_status[:size], attack_status[:size]])
    broken = status[:, (status > Status.CLEAN_ERROR).all(0)] == Status.BROKEN
    if not broken.size or -difference_bounds(Scores.exact(broken))[1, 0] <= TOLERANCE:
        return None
    rival_rate, rate = broken.mean(1)
    return rate, rival_rate


def _surely_common(events: Records, tolerance: float = TOLERANCE) -> bool:
    return bool(rate_interval(events.sum(), events.sum(), len(events))[0] > tolerance)
