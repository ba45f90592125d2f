"""The budget at which models begin to break, found on the end of the order, which no verdict of an audit reaches."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from harness.attacks.gradient.pgd import PGD
from harness.core.budgets import format_budget, parse_budget
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.outcomes import Status
from harness.core.specs import DEFAULT_ATTACK, Protocol
from harness.domains.registry import domain_on
from harness.models.classifier import TILE, Classifier
from harness.protocol.attack import Attack
from harness.protocol.clean import clean_predictions
from harness.protocol.order import attack_order
from harness.protocol.run import budgets_to_run, run_protocol
from harness.runner.evaluate import seconds_per_try
from harness.runner.models.stored import classifier_of
from harness.runner.request import Case, multiple_of
from harness.runner.resume import exclusively
from harness.stats.untested import UNCHANGED, tries_of

# Where about this share breaks, a difference between models shows on the fewest samples.
BROKEN_SHARE = 0.4
# The customary budget is halved and doubled this often.
HALVINGS, DOUBLINGS = 6, 3
# Each model is tried on one tile of samples that it gets right, out of this many.
MOST_SET_ASIDE = 3 * TILE
LARGEST_SHARE_SET_ASIDE = 0.2
# A factor of two is all that must be found, so a brief attack will do.
BRIEF_STEPS = 10
BRIEF_SHARE_OF_QUERIES = 0.2


def samples_set_aside(attackable: int) -> int:
    return min(MOST_SET_ASIDE, int(LARGEST_SHARE_SET_ASIDE * attackable))


def budget_ladder(case: Case) -> list[float]:
    """Return the threat's own grid, or else the halves and doubles of the case's budget, as far as they make sense."""
    request = case.request
    domain, norm = domain_on(request.dataset), request.attack.traits.norm
    threat, least = domain.threat(norm), domain.least_budget(norm)
    rungs = set()
    doubles = [multiple_of(request.eps, 2**power) for power in range(-HALVINGS, DOUBLINGS + 1)]
    for budget in threat.grid(request.eps) or doubles:
        # A threat that counts takes whole numbers only.
        for rung in (budget, *([math.ceil(budget)] if request.eps >= 1 else [])):
            with suppress(HarnessError):
                rungs.add(float(request.attack.checked_budget(rung, threat, request.dataset.shape)))
                break
    return sorted({rung for rung in rungs if rung >= least} | {request.eps})


def breaking_budget(cases: Sequence[Case], tolerance: float = 0) -> float:
    """Walk the ladder from the cases' budget, to the rung at which the share that breaks is nearest `BROKEN_SHARE`.

    The cases' own budget stays if that share is within `tolerance` of it. A rung at which the attack changes no sample
    is never the nearest.
    """
    ladder = budget_ladder(cases[0])
    rung = ladder.index(cases[0].request.eps)
    excess = _mean_broken(cases, ladder[rung]) - BROKEN_SHARE
    if not abs(excess) > tolerance:
        return ladder[rung]
    step = -1 if excess > 0 else 1
    while 0 <= rung + step < len(ladder):
        further = _mean_broken(cases, ladder[rung + step]) - BROKEN_SHARE
        if further * step >= 0:
            return ladder[rung + step if abs(further) <= abs(excess) else rung]
        rung, excess = rung + step, further
    return ladder[rung]


def _mean_broken(cases: Sequence[Case], budget: float) -> float:
    """Return the mean over the models that get any of the samples right, or NaN if none does."""
    shares = [share for case in cases if (share := _broken_share(case, budget)) is not None]
    return float(np.mean(shares)) if shares else math.nan


def _broken_share(case: Case, budget: float) -> float | None:
    """Return the share that breaks, which is minus infinity if the attack could change no sample.

    What is found stays in a checkpoint, so that a later audit comes to the same budget without paying again.
    """
    with exclusively(case.workspace.store, digest("budget search", case.key), case.title) as checkpoint:
        notes, _ = checkpoint.load() or ({"ids": _samples_tried(case).tolist(), "broken": {}}, {})
        ids, broken, unchanged = notes["ids"], notes["broken"], notes.setdefault("unchanged", [])
        if format_budget(budget) not in broken:
            tried = {parse_budget(text): set(found) for text, found in broken.items()}
            fallen = {each for smaller, found in tried.items() if smaller < budget for each in found}
            larger = [found for other, found in tried.items() if other > budget]
            in_doubt = [each for each in ids if each not in fallen and all(each in found for found in larger)]
            tries = _tries(case, in_doubt, budget)
            broken[format_budget(budget)] = sorted(fallen | {each for each in tries if tries[each] == Status.BROKEN})
            if not fallen and set(tries.values()) == {UNCHANGED}:
                unchanged.append(format_budget(budget))
            checkpoint.save(notes, {})
    if format_budget(budget) in unchanged:
        return -math.inf
    return len(broken[format_budget(budget)]) / len(ids) if ids else None


def _samples_tried(case: Case) -> NDArray[np.int64]:
    dataset = case.request.dataset
    ids = attack_order(dataset.test, case.request.protocol.seed)[::-1][: samples_set_aside(dataset.test.attackable)]
    if not len(ids):
        return ids
    samples = clean_predictions(domain_on(dataset), _classifier(case), dataset.test, ids.copy())
    return ids[samples["prediction"] == samples["label"]][:TILE]


def _tries(case: Case, ids: Sequence[int], budget: float) -> dict[int, int]:
    """Return what `tries_of` says of a brief attack on each of these samples, by its id."""
    if not ids:
        return {}
    request, attack = case.request, _brief_attack(case).for_budgets([budget])
    outcomes = run_protocol(
        domain_on(request.dataset),
        lambda: _classifier(case),
        attack,
        request.dataset.test,
        Protocol(samples="all", repeats=1, seed=request.protocol.seed),
        budgets_to_run(attack, [budget]),
        order=np.array(ids),
        seconds_per_try=seconds_per_try(case),
        random=case.model.behaviour.random,
        source=(lambda: case.source) if request.source else None,
        title=f"{case.model.name}: trying {format_budget(budget)}",
    ).outcomes
    return dict(zip(outcomes.samples["id"].tolist(), tries_of(outcomes, budget, 1)[0].tolist(), strict=True))


def _brief_attack(case: Case) -> Attack:
    attack, model = case.request.attack, case.model
    if attack.kind == DEFAULT_ATTACK and domain_on(case.request.dataset).continuous:
        has_true_gradients = case.attack.access == "gradients" and not model.facts.get("unbounded_survival")
        if has_true_gradients and not model.behaviour.random and attack.traits.norm in PGD.norms:
            return PGD.model_validate({"norm": attack.traits.norm, "steps": BRIEF_STEPS})
    if queries := getattr(attack, "queries", None):
        return attack.model_copy(update={"queries": math.ceil(BRIEF_SHARE_OF_QUERIES * queries)})
    return attack


def _classifier(case: Case) -> Classifier:
    """The case's own would stay in memory for as long as the case does."""
    return classifier_of(case.workspace, case.model, case.request.dataset, case.user_model)
