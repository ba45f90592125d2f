"""Our ensemble, which spends its effort where a sample is near to breaking."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradient.check import JUMP_QUERIES, MAX_ERROR, gradient_errors, has_jumps
from harness.attacks.gradient.pairs import Pairs
from harness.attacks.gradients import margin_loss
from harness.core.budgets import Measure, Norm
from harness.domains.image.attacks import race_plan as plan
from harness.domains.image.attacks.leaders import Leaders
from harness.domains.image.attacks.on_scores import search_scores
from harness.domains.image.attacks.pixel_search import PixelSearch
from harness.domains.image.attacks.race_plan import Terrain
from harness.domains.image.attacks.square_moves import MOVES
from harness.domains.image.attacks.square_search import SquareSearch
from harness.models.classifier import Classifier
from harness.models.straight_through import through_rounding
from harness.protocol.batch import AttackBatch, Proposal, Report, continued, part_of
from harness.protocol.rows import ActiveRows, flagged
from harness.protocol.traits import Method, Traits


class Race(GradientAttack):
    """The race is the part of `strongest` that uses gradients. It gives ever longer runs to the samples and rival
    classes that are nearest to breaking, and then searches on scores where gradients may have missed.

    Every rule looks at one sample alone, so its outcome does not depend on the others.

    Its starts are those of Tashiro, Song and Ermon 2020, "Diversity can be Transferred",
    https://arxiv.org/abs/2003.06878
    """

    kind = "race"
    revision = 2
    restarts_itself = True
    # Few samples reach its long rounds, so a short call would run those on batches that are nearly empty.
    call_length = 12
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        method = Method(iterative=True, scale_free=True, draws=self.eot, naive=self.naive, strong=not self.naive)
        return Traits(norm=self.norm, access="gradients", needs_pool=True, method=method)

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for done, budget in enumerate(budgets):
            yield _race(model, batch, budget, part_of(batch.report, done, len(budgets)))


def _race(model: Classifier, batch: AttackBatch, budget: float, report: Report, *, is_retry: bool = False) -> Proposal:
    pairs = Pairs(model, batch, budget)
    uneven = _climb(pairs, batch.threat.norm, part_of(report, 0, 3))
    # In L0 the search on scores tries such values. On a random model, their gains would be mostly noise.
    if batch.threat.norm != "l0" and not model.random:
        _move_flat_values(pairs, batch.threat.norm)
    false = pairs.blind & ~pairs.fooled
    # A check that compares single draws of a random model would measure their noise.
    survivors = ~pairs.fooled & (not model.random)
    promise, jumps = torch.ones_like(pairs.closed()), torch.zeros_like(false)
    (checked,), (numbers,) = flagged(survivors)
    if len(checked):
        seeds, inputs, goal = batch.seeds[numbers], batch.inputs[checked], batch.goal[checked]
        promise[checked] = pairs.kept_promise(checked, seeds)
        # The gradient that BPDA gives for coarse rounding counts as false too.
        errors, queries = gradient_errors(model, inputs, goal, seeds, batch.bounds)
        jumps[checked] = has_jumps(model, inputs, goal, seeds, batch.bounds)
        pairs.queries[checked] += queries + JUMP_QUERIES
        false[checked] |= (errors > MAX_ERROR) | jumps[checked]
    # Rounding is passed only where the gradient has failed: x - floor(x), for one, has a true gradient.
    passing = through_rounding(model, batch.inputs[:1]) if false.any() and model.bpda and not is_retry else None
    rough = torch.where(false, not (passing or is_retry), promise < plan.ROUGH_PROMISE)
    for averaged in plan.AVERAGED_ROUNDS:
        pairs.run(averaged, survivors & rough)
    pairs.deepen()

    search = _Legs(model, batch, budget, pairs, survivors & ~false)
    misled = (promise < plan.LEAST_KEPT_PROMISE) | (pairs.closed() < plan.STALLED)
    found = search.run(uneven, misled, part_of(report, 1, 3))
    rows = ActiveRows(false & ~pairs.fooled)
    if not rows:
        return found
    rest, report = batch.only(rows), part_of(report, 2, 3)
    if passing:
        return continued(found, rows, _race(passing, rest, budget, report, is_retry=True))
    return continued(found, rows, search_scores(model, rest, budget, plan.FULL_SEARCH, report, jumps[rows.indices]))


def _climb(pairs: Pairs, norm: Measure, report: Report) -> Tensor:
    """Make the gradient runs, and return the rows whose terrain is not even."""
    everyone = torch.ones_like(pairs.fooled)
    pairs.run_untargeted(plan.UNTARGETED_STEPS)
    pairs.run(plan.FIRST_ROUND, everyone)
    pairs.run(plan.BOUNDARY_ROUND, pairs.closed() < plan.LEAST_CLOSED)
    flat, nearly_flat = pairs.try_blur(*plan.BLUR_TRIAL, plan.NEARLY_FLAT)
    stalled = pairs.closed() < plan.STALLED
    pairs.run(plan.STALLED_ROUND, stalled)
    # In L∞ all values move at once, so plain runs cross flat terrain too. In the other norms only blurred ones do.
    is_linf = norm == "linf"
    curved = pairs.closed() > plan.CURVED_GAIN * pairs.foretold() if is_linf else ~everyone
    blurred, doubtful = (flat | stalled) & ~curved, nearly_flat & (not is_linf)
    before = pairs.closed()
    pairs.run(plan.FIRST_FLAT_ROUND, blurred | doubtful)
    blurred |= doubtful & (pairs.closed() > before + plan.FLAT_GAIN)
    terrains = {Terrain.FLAT: blurred, Terrain.CURVED: curved, Terrain.EVEN: ~flat | is_linf}
    for done, (terrain, heat) in enumerate(plan.ROUNDS):
        pairs.run(heat, terrains[terrain], part_of(report, done, len(plan.ROUNDS)))
    return blurred | curved


def _move_flat_values(pairs: Pairs, norm: Measure) -> None:
    """In L∞ they can all move at once, and in L2 and L1 only a few."""
    if norm == "linf":
        before, has_flats = pairs.closed(), pairs.flat_share() >= plan.LEAST_FLAT_SHARE
        pairs.run(plan.FIRST_FILLING, has_flats)
        has_gained = pairs.closed() > before + plan.FILLING_GAIN
        for filling in plan.FILLING:
            pairs.run(filling, has_gained)
    else:
        has_flats = pairs.leap(plan.FIRST_LEAPS, ~pairs.fooled)
        for leaps in plan.LEAPS:
            pairs.leap(leaps, has_flats)
    pairs.run(plan.POLISHING, has_flats)


class _Legs:
    """The search on scores, from the best points of the gradient runs."""

    def __init__(self, model: Classifier, batch: AttackBatch, budget: float, pairs: Pairs, among: Tensor) -> None:
        self._pairs, self._among = pairs, among
        self._legs = plan.LEGS[batch.threat.norm]
        leaders = self._leaders = Leaders(model, batch, margin_loss)
        leaders.points, leaders.fooled = pairs.points.clone(), pairs.fooled.clone()
        self._search: SquareSearch | PixelSearch
        if batch.threat.norm in MOVES:
            self._search = SquareSearch(leaders, budget, focused=True)
        else:
            self._search = PixelSearch(leaders, budget, guided=True)
        self._search.start(among, pairs.points)

    def run(self, uneven: Tensor, misled: Tensor, report: Report) -> Proposal:
        pairs, leaders = self._pairs, self._leaders
        for done, leg in enumerate(self._legs):
            closed = torch.maximum(pairs.closed(), pairs.closed_by(leaders.losses))
            least = torch.where(misled, leg.closed_if_misled, torch.where(uneven, leg.closed_if_uneven, leg.closed))
            self._search.run(self._among & (closed >= least), leg.queries, part_of(report, done, len(self._legs)))
        return Proposal(leaders.points, pairs.queries + leaders.queries, claimed=leaders.fooled)
