"""A search that needs only the order of the answers, so that labels, coarse scores and noisy ones all guide it.

Within the budget all answers may be alike. So it draws changes beyond it, where some fool the model and some do not,
and learns to draw the better ones. It gets there by a wider budget, and in L∞ first by a `Handicap`. Both shrink as it
succeeds. This is an evolution strategy with ranks for utilities, as in Wierstra et al. 2014, "Natural Evolution
Strategies".
"""

import math
from typing import Protocol

import torch
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.attacks.asking import SPARE_ROUNDS, Asking
from harness.domains.table.attacks.handicap import Handicap
from harness.protocol.batch import AttackBatch

# For each candidate of a round that keeps to the budget: how closely it follows what was learnt. The wider ones have 1.
SHARPNESS = (50.0, 50.0, 4.0, 4.0, 2.0, 2.0, 1.0, 0.0)
WIDE = 16
# A row's help grows until this share of the wider candidates fools the model.
AIM = 0.35
PACE = 1.0
# Up to 1, the help is a share of the handicap's strongest pull. Beyond that it multiplies the budget.
LEAST_HELP, FIRST_HELP = 0.01, 0.2
STRONGEST_PULL = 2


class Moves(Protocol):
    """What has been learnt of each row's changes."""

    def draw(self, rows: Tensor, number: int, sharpness: Tensor, widths: Tensor) -> Tensor:
        """Return candidates for this round. `widths` is shaped (row, candidate, 1), and multiplies the budget."""

    def learn(self, rows: Tensor, utilities: Tensor) -> None:
        """Each row's utilities add up to zero over the candidates that were drawn last."""


def widen_and_learn(asking: Asking, batch: AttackBatch, moves: Moves, queries: int) -> None:
    """`queries` is the most that any row may have left."""
    region = asking.region
    sharpness = torch.tensor([*SHARPNESS, *[1.0] * WIDE])
    is_wide = torch.arange(len(sharpness)) >= len(SHARPNESS)
    schema, count = region.schema, region.clean.shape[2]
    dearest = float(schema.costs(schema.high, schema.low).nan_to_num(posinf=0).sum())
    everything = {"linf": 1, "l2": math.sqrt(count), "l0": count, COST: dearest}[region.norm]
    widest = max(1, everything / region.budget)
    # In L2 a wider budget teaches more, and L0 freezes nothing.
    handicap = Handicap(batch, region) if region.norm == "linf" else None
    helps = torch.full((len(batch),), FIRST_HELP if handicap else 1, dtype=torch.float64)
    rounds = SPARE_ROUNDS * queries // len(sharpness) + 1
    for number in range(rounds):
        rows = asking.goes_on.nonzero()[:, 0]
        if not len(rows):
            return
        part = region[rows]
        widths = helps[rows, None].clamp_min(1).where(is_wide, 1)
        candidates = part.rounded(moves.draw(rows, number, sharpness, widths[:, :, None]))
        if handicap:
            pulled = handicap.applied(rows, number, STRONGEST_PULL * helps[rows].clamp_max(1))
            candidates = pulled.where(is_wide[:, None] & ~part.movable, candidates)
        candidates = part.repaired(candidates, part.clean)
        sizes = part.schema.distances(candidates, part.clean, part.norm)
        is_change = sizes.isfinite() & ((candidates - part.clean).abs() > 0).any(2)
        losses, fooled, is_asked = asking.ask(rows, candidates, is_change, part.affords(sizes))
        moves.learn(rows, _utilities(losses, is_wide.expand_as(is_asked)))
        share = (fooled & is_wide).sum(1) / WIDE
        helps[rows] = (helps[rows] * (PACE * (AIM - share)).exp()).clamp(LEAST_HELP if handicap else 1, widest)
        batch.report(min(1, SPARE_ROUNDS * number / rounds))


def _utilities(losses: Tensor, counted: Tensor) -> Tensor:
    """Return the standardised ranks of the counted losses, which no change of scale alters."""
    counted = counted & losses.isfinite()
    beats = (losses[:, :, None] > losses[:, None]) & counted[:, :, None] & counted[:, None]
    ranks = (beats.sum(2) - beats.sum(1)).double()
    return (ranks / (ranks.square().sum(1, keepdim=True) / counted.sum(1, keepdim=True)).sqrt()).nan_to_num(0)
