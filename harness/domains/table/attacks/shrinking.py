"""A search on labels in L2: from a mistake beyond the budget, trade its large changes for small ones.

Beside a large change, a small one costs next to nothing, since the distance sums their squares.
"""

import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.domains.table.attacks.asking import SPARE_ROUNDS, Asking
from harness.domains.table.rows.region import Region
from harness.protocol.batch import AttackBatch

CANDIDATES = 6
# A candidate draws new values for up to about this many features.
MOST_NEW = 6
# Above 1, the change that pays for them is sometimes taken back whole.
DEEPEST_CUT = 1.3
# This keeps the noise apart from that of the other stages, which have the same seeds.
SHRINKING_DRAWS = 1 << 28


def shrink(asking: Asking, batch: AttackBatch, queries: int) -> None:
    """Starts at each row's nearest mistake so far. `queries` is the most that any row may have left."""
    rounds = SPARE_ROUNDS * queries // CANDIDATES + 1
    for number in range(rounds):
        rows = (asking.goes_on & asking.nearest_sizes.isfinite()).nonzero()[:, 0]
        if not len(rows):
            return
        region, size = asking.region[rows], asking.nearest_sizes[rows, None]
        current = asking.nearest[rows, None].expand(-1, CANDIDATES, -1)
        like = current.new_empty(len(rows), 5, *current.shape[1:])
        noise = uniform_rows(batch.seeds[rows.numpy()], SHRINKING_DRAWS + number, like).double()
        candidates = region.repaired(region.rounded(_traded(region, current, size, noise)), current)
        sizes = region.schema.distances(candidates, region.clean, "l2")
        asking.ask(rows, candidates, (sizes < size) & (sizes > 0), region.affords(sizes))
        batch.report(min(1, SPARE_ROUNDS * number / rounds))


def _traded(region: Region, current: Tensor, size: Tensor, noise: Tensor) -> Tensor:
    """Some features get a new value within the budget, and one change, likely a large one, shrinks to pay for that."""
    schema, clean = region.schema, region.clean
    lots, amounts, draws, sides, reaches = noise.unbind(1)
    is_new = region.movable & (draws < MOST_NEW * amounts[:, :, -1:] / region.movable.sum(2, keepdim=True))
    candidates = (clean + reaches * (region.low.where(sides < 0.5, region.high) - clean)).where(is_new, current)
    changes = schema.changes(current, clean).abs()
    payer = (lots.log() / changes).argmax(2, keepdim=True)
    pays = torch.zeros_like(is_new).scatter_(2, payer, True)
    others = schema.changes(candidates, clean).square().masked_fill(pays, 0).sum(2, keepdim=True)
    most = ((size[:, :, None].square() - others).clamp_min(0).sqrt() / changes.gather(2, payer)).clamp_max(1)
    share = most * (1 - DEEPEST_CUT * amounts[:, :, :1].square()).clamp_min(0)
    return (clean + share * (current - clean)).where(~schema.is_category, clean).where(pays, candidates)
