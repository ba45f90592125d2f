"""Our ensemble, which spends its effort where a sample is near to breaking."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.attacks.batch import AttackBatch, Proposal, Report, part_of
from harness.attacks.gradient_check import MAX_ERROR, gradient_errors
from harness.attacks.gradients import GradientAttack, margin_loss
from harness.attacks.method import Method
from harness.attacks.pairs import Pairs, Round
from harness.attacks.traits import Traits
from harness.core.budgets import Norm
from harness.domains.image.attacks.square_search import SquareSearch
from harness.models.classifier import Classifier


@dataclass(frozen=True)
class Leg:
    """A part of the black-box search. A row takes part if it has closed a share of its clean margin."""

    queries: range
    closed: float
    closed_if_misled: float


UNTARGETED_STEPS = 5
ROUNDS = (
    Round(closed=-math.inf, steps=3),
    Round(closed=0.35, steps=10),
    Round(closed=0.6, steps=15, starts=2),
    Round(closed=0.8, steps=40, starts=2),
    Round(closed=0.9, steps=80, starts=3),
    Round(closed=0.96, steps=100, starts=10),
)
# Later legs have few rows, so each row tries several squares side by side.
LEGS = (
    Leg(range(0, 256, 2), closed=0.9, closed_if_misled=-math.inf),
    Leg(range(256, 1024, 4), closed=0.93, closed_if_misled=0.4),
    Leg(range(1024, 5000, 8), closed=0.97, closed_if_misled=0.7),
)
# Where the gradient is false, Square runs as it does alone, for this many queries.
FULL_SEARCH = 5000
# A true gradient misleads if a small step gains less than this share of what it predicts. Most keep about 0.9 to 1.
LEAST_KEPT_PROMISE = 0.75


class Race(GradientAttack):
    """Ever longer gradient runs on ever fewer (sample, class) pairs, then Square where gradients may have missed.

    Every rule looks at one sample alone, so its outcome does not depend on the others. Its starts are those of Tashiro,
    Song and Ermon 2020, "Diversity can be Transferred", https://arxiv.org/abs/2003.06878

    Args:
        norm: `linf` or `l2`.
        bpda, eot: See `GradientAttack`.
    """

    kind = "race"
    # Few samples reach its long rounds, so a short call would run those on batches that are nearly empty.
    call_length = 12
    norms = ("linf", "l2")
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        method = Method(iterative=True, scale_free=True, draws=self.eot, naive=self.naive)
        return Traits(norm=self.norm, access="gradients", inputs="image", method=method)

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for done, budget in enumerate(budgets):
            yield _race(model, batch, budget, part_of(batch.report, done, len(budgets)))


def _race(model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
    stages = len(ROUNDS) + 1 + len(LEGS)
    pairs = Pairs(model, batch, budget)
    pairs.run_untargeted(UNTARGETED_STEPS)
    for number, plan in enumerate(ROUNDS):
        pairs.run(plan, number, part_of(report, number, stages))
    # A search that compares single draws of a random model would follow their noise.
    if model.random or pairs.fooled.all():
        return Proposal(pairs.points, pairs.queries, no_gradient=pairs.blind, claimed=pairs.fooled)

    misled = _misled(pairs)
    false = _has_false_gradient(model, batch, pairs)
    search = SquareSearch(model, batch, budget, margin_loss)
    first_losses = search.losses.clone()
    search.run(false, range(FULL_SEARCH), part_of(report, len(ROUNDS), stages), schedule=FULL_SEARCH)
    search.adopt(pairs.points)
    for number, leg in enumerate(LEGS, len(ROUNDS) + 1):
        closed = torch.maximum(pairs.closed(), pairs.closed_by(search.losses))
        searched = (closed >= leg.closed) | (misled & (closed >= leg.closed_if_misled))
        search.run(searched & ~false, leg.queries, part_of(report, number, stages))
    # Without a gradient, only scores that the search could move say that the row was tested.
    untested = pairs.blind & (search.losses <= first_losses)
    queries = pairs.queries + search.queries.where(~pairs.fooled, 0)
    return Proposal(search.points, queries, no_gradient=untested, claimed=search.fooled)


def _has_false_gradient(model: Classifier, batch: AttackBatch, pairs: Pairs) -> Tensor:
    """Among the survivors. The gradient that BPDA gives for coarse rounding counts as false too."""
    rows = (~pairs.fooled).nonzero()[:, 0]
    seeds = batch.seeds[rows.cpu().numpy()]
    errors, queries = gradient_errors(model, batch.inputs[rows], batch.labels[rows], seeds, batch.bounds)
    pairs.queries[rows] += queries
    false = torch.zeros_like(pairs.fooled)
    false[rows] = pairs.blind[rows] | (errors > MAX_ERROR)
    return false


def _misled(pairs: Pairs) -> Tensor:
    survivors = (~pairs.fooled).nonzero()[:, 0]
    misled = torch.zeros_like(pairs.fooled)
    misled[survivors] = pairs.kept_promise(survivors) < LEAST_KEPT_PROMISE
    return misled
