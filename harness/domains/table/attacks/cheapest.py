"""The search in the norm `cost`, which looks for the cheapest row that fools the model.

It works from both sides of the boundary. Below it, it keeps the best row at each of several costs, so that a small
gain at a small price is not lost to a large gain at a large one. Beyond it, it trades and cuts the changes of the
cheapest mistake, which needs only labels. That mistake may cost more than the budget.
"""

import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.core.budgets import COST
from harness.domains.table.attacks.asking import SPARE_ROUNDS, Asking
from harness.domains.table.attacks.usual_values import UsualValues, sorted_values
from harness.domains.table.rows.region import Region
from harness.protocol.batch import AttackBatch

# The rest of a row's queries is for undoing the changes that are free but needless.
SHARE_BEFORE_UNDOING = 0.98
# The costs at which the best row is kept, as shares of the budget, or of the cheapest success.
LEVELS = (0, 0.12, 0.25, 0.45, 0.7, 1 - 1e-3)
# A round has a candidate for each: the level of the row that it starts from, and how many features get a new value.
# With none, one change is cut. BEST_BUYS adds the changes that have gained most for their price.
MISTAKE, BEST_BUYS = len(LEVELS), -1
ON_SCORES = (
    *((0, 1), (0, 1), (0, 1), (0, 2), (1, 1), (2, 1), (2, 2), (3, 1), (3, 1), (4, 1), (4, 1), (5, 1), (5, 2)),
    *((2, 0), (3, 0), (4, 0), (5, 0), (0, BEST_BUYS), (3, BEST_BUYS), (5, BEST_BUYS)),
    *((MISTAKE, 0), (MISTAKE, 0), (MISTAKE, 1), (MISTAKE, 2)),
)
ON_LABELS = (
    *((0, 1), (0, 1), (0, 1), (0, 2), (0, 2), (0, 3), (0, 4), (0, 6)),
    *[(MISTAKE, 0)] * 4,
    *((MISTAKE, count) for count in (1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 6)),
)
# A cut takes from the first to the second of these shares of a row's cost, evenly in the logarithm.
LEAST_CUT, MOST_CUT = 1e-3, 0.7
# The shares of new numbers that go to an end of their box, and a short way towards it. The others are the data's.
END_SHARE, STEP_SHARE = 0.3, 0.35
# The search on a row ends once its success has become no cheaper for this many rounds.
PATIENCE = 60
# A row's earlier questions are remembered in a table of 2 ** this many flags.
HASH_BITS = 15
# This keeps the noise apart from that of the other stages, which have the same seeds.
CHEAPEST_DRAWS = 1 << 27


def find_cheapest(asking: Asking, batch: AttackBatch, queries: int) -> None:
    """`queries` is the most that any row may have left."""
    search = _Search(asking, batch)
    idle = torch.zeros(len(batch), dtype=torch.long)
    rounds = SPARE_ROUNDS * queries // len(ON_SCORES) + 1
    for number in range(rounds):
        rows = (asking.may_get_cheaper & (idle < PATIENCE)).nonzero()[:, 0]
        if not len(rows):
            return
        before = asking.nearest_sizes[rows]
        search.step(rows, number)
        is_idle = asking.broken[rows] & (asking.nearest_sizes[rows] > before * (1 - LEAST_CUT))
        idle[rows] = (idle[rows] + 1) * is_idle
        batch.report(min(1, SPARE_ROUNDS * number / rounds))


class _Search:
    """The state of every row's search."""

    def __init__(self, asking: Asking, batch: AttackBatch) -> None:
        self._asking = asking
        self._seeds = batch.seeds
        self._values = sorted_values(batch)
        region, schema = asking.region, asking.region.schema
        # What the dearest change of each row costs.
        ends = region.box_for(torch.tensor(torch.inf))
        self._dearest = torch.maximum(*(schema.costs(end, region.clean) for end in ends)).nan_to_num(posinf=0).sum(2)
        # The best row at each level, which does not fool the model, with its loss.
        self._best = region.clean.repeat(1, len(LEVELS), 1)
        self._losses = torch.full(self._best.shape[:2], -torch.inf)
        self._has_scores = torch.zeros(len(batch), dtype=torch.bool)
        # For each feature, the value that has gained most for its price, and that gain.
        self._buys = region.clean.clone()
        self._worth = torch.zeros_like(region.clean)
        self._asked = torch.zeros(len(batch), 1 << HASH_BITS, dtype=torch.bool)
        self._factors = torch.randint(1 << 62, region.clean.shape[2:], generator=torch.Generator().manual_seed(0)) | 1

    def step(self, rows: Tensor, number: int) -> None:
        asking, region = self._asking, self._asking.region[rows]
        cheapest = asking.nearest_sizes[rows, None]
        limit = cheapest.clamp_max(region.budget).minimum(self._dearest[rows] / LEVELS[-1])
        plans = torch.where(self._has_scores[rows, None, None], torch.tensor(ON_SCORES), torch.tensor(ON_LABELS))
        levels, counts = plans.unbind(2)
        known = torch.cat([self._best[rows], asking.nearest[rows, None]], 1)
        parents = known[torch.arange(len(rows))[:, None], levels]
        candidates = self._candidates(rows, number, parents, levels == MISTAKE, counts, limit)
        if number == 0 and asking.left[rows].min() > 1:
            candidates[:, 0] = region.clean[:, 0]
        costs = region.schema.distances(candidates, region.clean, COST)
        slots = self._slots(candidates)
        is_twice = (slots[:, :, None] == slots[:, None]).tril(-1).any(2)
        wanted = (costs < cheapest) & ~is_twice & ~self._asked[rows[:, None], slots]
        losses, fooled, is_asked = asking.ask(rows, candidates, wanted, region.affords(costs))
        self._asked[rows[:, None].expand_as(slots)[is_asked], slots[is_asked]] = True

        parent_losses = self._losses[rows].gather(1, levels.clamp_max(MISTAKE - 1))
        self._learn_prices(rows, parents, candidates, (losses - parent_losses).masked_fill(levels == MISTAKE, 0))
        self._keep_best(rows, candidates, losses.masked_fill(fooled, -torch.inf), limit)

    def _candidates(
        self, rows: Tensor, number: int, parents: Tensor, are_mistakes: Tensor, counts: Tensor, limit: Tensor
    ) -> Tensor:
        region = self._asking.region[rows]
        schema, clean = region.schema, region.clean
        like = parents.new_empty(len(rows), 5, *parents.shape[1:])
        noise = uniform_rows(self._seeds[rows.numpy()], CHEAPEST_DRAWS + number, like).double()
        lots, ways, places, priority, amounts = noise.unbind(1)
        cheapest = self._asking.nearest_sizes[rows, None]
        # Until there is a mistake, its candidates look for one at any price.
        explores = are_mistakes & cheapest.isinf()
        counts = counts.where(~explores, (amounts[:, :, -1] * parents.shape[2]).long() + 1)
        # A trade must still fool the model, so it saves less than a cut alone.
        cuts = LEAST_CUT * (MOST_CUT / LEAST_CUT) ** amounts[:, :, 0].pow(torch.where(counts == 0, 0.5, 2))
        own = schema.lengths(parents, clean, COST)
        funds = torch.where(are_mistakes, cheapest * (1 - cuts), limit * LEVELS[-1])
        funds = funds.where(counts != 0, own * (1 - cuts))
        # The whole budget may be what a success takes.
        funds = funds.where(are_mistakes | (counts == 0) | (cheapest <= region.budget), limit)[:, :, None]

        within, beyond = region.box_for(limit[:, :, None]), region.box_for(cheapest[:, :, None])
        values = self._new_values(region, parents, *beyond, ways, places)
        values = values.where(are_mistakes[:, :, None], self._new_values(region, parents, *within, ways, places))
        low, high = (far.where(are_mistakes[:, :, None], near) for near, far in zip(within, beyond, strict=True))
        ranks = lots.masked_fill(~(low < high), 2).argsort(2).argsort(2)
        is_new = (ranks < counts[:, :, None]) & (low < high)

        buys, worth = self._buys[rows], self._worth[rows]
        is_bought = (counts == BEST_BUYS)[:, :, None] & (worth > 0)
        # A smooth model pays more for more of the same, and trees do not.
        goes_far = (amounts[:, :, -1:] < 0.5) & ~schema.is_category
        values = high.where(buys > clean, low).where(goes_far, buys).where(is_bought, values)
        by_worth = (worth.log() + amounts[:, :, :1].square() * priority.logit()).nan_to_num(neginf=-1e9)
        priority = by_worth.where((counts == BEST_BUYS)[:, :, None], priority + is_new)

        candidates = values.where(is_new | is_bought, parents).clamp(low, high)
        candidates = region.repaired(region.rounded(region.packed(candidates, priority, funds)), parents)
        if not any(constraint.defines for constraint in schema.constraints):
            return candidates
        # A feature that an equation has computed may cost something too.
        shares = (funds / schema.lengths(candidates, clean, COST)[:, :, None]).nan_to_num(1).clamp_max(1)
        shorter = candidates.where(schema.is_category | (shares == 1), clean + shares * (candidates - clean))
        return region.repaired(region.rounded(shorter), parents)

    def _new_values(
        self, region: Region, parents: Tensor, low: Tensor, high: Tensor, ways: Tensor, places: Tensor
    ) -> Tensor:
        schema = region.schema
        ends = torch.where((parents <= low) | ((places < 0.5) & (parents < high)), high, low)
        steps = parents + (ends - parents) * (2 * places).frac().square()
        steps = torch.where(steps > parents, steps.ceil(), steps.floor()).where(schema.is_whole, steps)
        usual = UsualValues(self._values, low, high)
        values = usual.at(torch.arange(len(parents)), places)
        values = values.where((ways > END_SHARE + STEP_SHARE) & (usual.count > 1), steps).where(ways > END_SHARE, ends)
        return (low + places * (high - low + 1)).floor().where(schema.is_category, values)

    def _learn_prices(self, rows: Tensor, parents: Tensor, candidates: Tensor, gains: Tensor) -> None:
        """Note what each change of a single feature has gained for its price."""
        region = self._asking.region[rows]
        changed = (candidates - parents).abs() > 0
        prices = region.schema.costs(candidates, region.clean)
        is_telling = changed & (changed.sum(2, keepdim=True) == 1) & (parents == region.clean)
        worth = (gains.nan_to_num(0, 0, 0)[:, :, None] / prices).nan_to_num(0).where(is_telling, 0)
        worth, source = worth.max(1, keepdim=True)
        self._buys[rows] = candidates.gather(1, source).where(worth > self._worth[rows], self._buys[rows])
        self._worth[rows] = worth.maximum(self._worth[rows])

    def _keep_best(self, rows: Tensor, candidates: Tensor, losses: Tensor, limit: Tensor) -> None:
        region = self._asking.region[rows]
        candidates, losses = torch.cat([self._best[rows], candidates], 1), torch.cat([self._losses[rows], losses], 1)
        self._has_scores[rows] |= losses.amax(1) > losses.where(losses.isfinite(), torch.inf).amin(1)
        costs = region.schema.lengths(candidates, region.clean, COST)[:, None]
        # Shaped (row, level, candidate). Of equal rows the cheapest is kept.
        fits = costs <= (limit * torch.tensor(LEVELS, dtype=limit.dtype))[:, :, None]
        fitting = losses[:, None].where(fits, -torch.inf)
        chosen = costs.where(fits & (fitting == fitting.amax(2, keepdim=True)), torch.inf).argmin(2)
        self._best[rows] = candidates[torch.arange(len(rows))[:, None], chosen]
        self._losses[rows] = losses.gather(1, chosen)

    def _slots(self, candidates: Tensor) -> Tensor:
        bits = (candidates.nan_to_num(0) + 0.0).view(torch.int64)
        return (((bits ^ (bits >> 32)) * self._factors).sum(2) >> (64 - HASH_BITS)) & ((1 << HASH_BITS) - 1)
