"""Signs that a model only looks robust (after Athalye et al. 2018), from what the store holds on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.budgets import UNBUDGETED, format_budget
from harness.comparison.choices import attack_arguments
from harness.comparison.datasets import Data
from harness.comparison.gaps import Gap
from harness.metrics.intervals import Scores, difference_bounds, rate_interval
from harness.protocol.order import Protocol
from harness.protocol.outcomes import Outcomes, Records, Status
from harness.store.attacks import AttackRecord
from harness.store.models import StoredModel

# An effect must exceed this share of the samples with confidence, so that noise accuses no honest model.
TOLERANCE = 0.02
LAST_STEPS_SHARE = 0.25
MAX_UNBOUNDED_SURVIVAL = 0.1
ENOUGH_DRAWS = 5
# These use a loss that does not depend on the logits' scale, or include an attack that does not.
SCALE_FREE = ("fgsm", "pgd", "autoattack", "apgd_dlr", "apgd_t", "fab_t", "deepfool")


@dataclass(frozen=True, eq=False)
class Tried:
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

    @property
    def iterative(self) -> bool:
        return self.white_box and self.attack.kind != "fgsm"

    def trials(self) -> Records:
        """The first repeat, on the samples that were attacked."""
        trials = self.outcomes.stored(self.budget, 1)[0]
        return trials[trials["status"] > Status.CLEAN_ERROR]


@dataclass(frozen=True)
class Doubt:
    check: str
    attack: AttackRecord
    budgets: tuple[float, ...]
    finding: str
    next_step: Gap

    @property
    def message(self) -> str:
        budgets = ", ".join(map(format_budget, self.budgets))
        name = self.next_step.model.name
        return f"{self.attack.full_label} at {budgets} may overstate the robustness of {name}: {self.finding}."


def doubts_about(model: StoredModel, tried: Sequence[Tried], data: Data) -> list[Doubt]:
    """One per check and attack, worded for a primary budget if it applies at one."""
    doubts: dict[tuple[str, str], Doubt] = {}
    for each in sorted(tried, key=lambda each: (not each.primary, each.budget)):
        if not each.budget or not len(trials := each.trials()):
            continue
        findings = [*_of_the_model(model, each, trials), *_of_the_attack(each, trials), *_of_rivals(each, tried)]
        for check, finding, arguments in findings:
            step = data.gap(model, arguments, each.protocol.model_copy(update={"repeats": 1}))
            doubt = doubts.setdefault((check, each.attack.key), Doubt(check, each.attack, (), finding, step))
            doubts[check, each.attack.key] = replace(doubt, budgets=tuple(sorted({*doubt.budgets, each.budget})))
    return list(doubts.values())


Finding = tuple[str, str, tuple[str, ...]]


def _of_the_model(model: StoredModel, tried: Tried, trials: Records) -> Iterator[Finding]:
    attack, facts = tried.attack, model.facts
    if model.behaviour.batch_dependent:
        finding = "its answer for an image depends on the others in the batch. Save it again in inference mode"
        yield "batch-dependent outputs", finding, ()
    if (trials["status"] == Status.BROKEN).all():
        return
    draws = 1 if attack.settings.get("variant") == "standard" else attack.settings.get("eot", 1)
    if model.behaviour.random and draws < ENOUGH_DRAWS and attack.access != "another model":
        yield (
            "random outputs",
            "its outputs are random, and this attack does not average over them",
            _pgd(tried) if model.behaviour.access == "gradients" else (),
        )
    if model.behaviour.from_probabilities and attack.access in ("gradients", "scores") and facts["saturated_share"]:
        finding = f"its probabilities underflow to zero on {facts['saturated_share']:.0%} of samples. Give it as logits"
        yield (
            "underflow",
            finding,
            _in_the_same_threat_model(tried, "hop_skip_jump" if attack.norm in ("linf", "l2") else "square"),
        )
    if tried.white_box and attack.kind not in SCALE_FREE and facts["saturated_share"] > 0.5:
        finding = (
            f"its logits saturate the softmax on {facts['saturated_share']:.0%} of samples, where gradients vanish"
        )
        yield "saturated logits", finding, _pgd(tried)
    if tried.white_box and facts["unbounded_survival"] > MAX_UNBOUNDED_SURVIVAL:
        finding = f"{facts['unbounded_survival']:.0%} of samples survive PGD with no bound, which none should"
        yield "unbounded attack short of 100%", finding, _without_gradients(tried)


def _of_the_attack(tried: Tried, trials: Records) -> Iterator[Finding]:
    attack = tried.attack
    if not tried.white_box:
        return
    if failed := (trials["status"] == Status.FAILED).mean():
        step = _without_gradients(tried) if attack.settings.get("bpda", True) else _pgd(tried)
        yield "zero or NaN gradients", f"the gradient was zero or NaN on {failed:.1%} of samples", step
    unbounded = attack.minimises or (attack.norm == "linf" and tried.budget >= 1)
    unbroken = (trials["status"] == Status.HELD) & np.isinf(trials["distance"])
    if tried.iterative and unbounded and not attack.targeted and _surely_common(unbroken):
        finding = f"it found nothing at any distance for {unbroken.mean():.0%} of samples"
        yield "unbounded attack short of 100%", finding, _stronger(tried)
    if attack.kind == "pgd" and "steps" in attack.settings:
        steps = attack.settings["steps"]
        # Rows that leave early record the step of their success; on a random model none do.
        left_early = len(np.unique(trials["queries"])) > 1
        late = (trials["status"] == Status.BROKEN) & (
            (trials["queries"] - 1) % (steps + 1) > steps * (1 - LAST_STEPS_SHARE)
        )
        if left_early and _surely_common(late, 2.5 * TOLERANCE):
            more = attack_arguments("pgd", tried.budget, attack.changed | {"steps": str(5 * steps)})
            yield "success still rising with steps", f"{late.mean():.0%} of samples broke only in its last steps", more


def _of_rivals(tried: Tried, others: Sequence[Tried]) -> Iterator[Finding]:
    """An iterative gradient attack should be beaten neither by one step nor by an attack that knows less."""
    if not tried.iterative or tried.attack.targeted:
        return
    own = tried.outcomes.status(tried.budget, 1)[0]
    for rival in {each.attack.key: each for each in others}.values():
        if rival.iterative or rival.attack.norm != tried.attack.norm:
            continue
        theirs = rival.outcomes.status(tried.budget, 1)[0]
        size = min(len(own), len(theirs))
        status = np.array([theirs[:size], own[:size]])
        status = status[:, (status > Status.CLEAN_ERROR).all(0)]
        broken = status == Status.BROKEN
        if status.size and -difference_bounds(Scores.exact(broken))[1, 0] > TOLERANCE:
            kind = {"gradients": "one step", "another model": "transfer"}.get(rival.attack.access, "black box")
            check = "one step beats many" if rival.white_box else f"{kind} beats white box"
            rates = broken.mean(1)
            yield (
                check,
                f"{rival.attack.full_label} ({kind}) breaks {rates[0]:.0%} against its {rates[1]:.0%}",
                _stronger(tried),
            )


def _surely_common(events: Records, tolerance: float = TOLERANCE) -> bool:
    return bool(rate_interval(events.sum(), events.sum(), len(events))[0] > tolerance)


def _in_the_same_threat_model(tried: Tried, kind: str, **settings: str) -> tuple[str, ...]:
    """FMN stands in where `kind` lacks the norm, or needs a budget that there is not."""
    norm = tried.attack.norm
    if norm == "l0" or (norm == "l1" and kind == "pgd") or tried.budget == UNBUDGETED:
        kind, settings = "fmn", {"steps": "1000"}
    return attack_arguments(
        kind, tried.budget, settings | ({} if norm == "linf" and kind != "hop_skip_jump" else {"norm": norm})
    )


def _pgd(tried: Tried) -> tuple[str, ...]:
    """With its defaults of BPDA, EOT and a loss that does not saturate."""
    return _in_the_same_threat_model(tried, "pgd", steps="50")


def _without_gradients(tried: Tried) -> tuple[str, ...]:
    return _in_the_same_threat_model(tried, "square")


def _stronger(tried: Tried) -> tuple[str, ...]:
    settings = tried.attack.settings
    if not settings.get("bpda", True) or settings.get("eot", ENOUGH_DRAWS) < ENOUGH_DRAWS:
        return _pgd(tried)
    return _in_the_same_threat_model(tried, "square" if tried.attack.kind == "autoattack" else "autoattack")
