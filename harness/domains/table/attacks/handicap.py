"""Brings a row near the model's boundary by the features that the budget freezes, so that labels judge the others.

Widening the other features would teach what works beyond the budget. In trees that is often not what works within it.
"""

import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.domains.table.attacks.usual_values import usual_ids
from harness.domains.table.rows.region import Region
from harness.protocol.batch import AttackBatch

# What helps beside one donor's values may not help beside the clean ones, so the donor changes.
ROUNDS_PER_DONOR = 40
# This keeps the noise apart from that of the other stages, which have the same seeds.
DONOR_DRAWS = 1 << 29


class Handicap:
    """Pulls each row's frozen features towards those of a donor, which is a row of the data with the wanted class."""

    def __init__(self, batch: AttackBatch, region: Region) -> None:
        assert batch.split is not None
        ids = usual_ids(batch.split)
        self._seeds = batch.seeds
        self._region = region
        self._data = torch.from_numpy(batch.split.inputs(ids))
        # Shaped (row, row of the data): how many donors there are up to that one.
        self._donors = batch.goal.met_by(batch.split.truth(ids)).cumsum(1)

    def applied(self, rows: Tensor, number: int, pulls: Tensor) -> Tensor:
        """Return the clean rows in this round, shaped as `Region.clean`.

        With a pull of 1 they have the donor's values.
        """
        region = self._region[rows]
        schema, clean = region.schema, region.clean
        seeds, draw = self._seeds[rows.numpy()], DONOR_DRAWS + 2 * (number // ROUNDS_PER_DONOR)
        donors = self._donors[rows]
        picks = (uniform_rows(seeds, draw, donors[:, :1]) * donors[:, -1:]).long()
        donor = self._data[torch.searchsorted(donors, picks, right=True).clamp_max(len(self._data) - 1)]
        # Each feature takes its steps at other pulls, which makes the steps of the whole row small.
        offsets = uniform_rows(seeds, draw + 1, clean).double()
        pulls = pulls[:, None, None]
        values = clean + pulls * (donor - clean)
        values = (values + offsets).floor().where(schema.is_whole, values).clamp(schema.low, schema.high)
        values = donor.where(offsets < pulls, clean).where(schema.is_category, values)
        may_move = ((values > clean) & schema.may_rise) | ((values < clean) & schema.may_fall)
        return values.where(may_move & ~region.movable & (donors[:, -1:, None] > 0), clean)
