"""The walk on labels in L2, which takes turns between tiles and estimates of the boundary's normal."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from harness.attacks.noise import gaussian_rows
from harness.core.seeds import keyed_seeds
from harness.domains.image.attacks.walks import RayWalk, Tile
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.distances import L2, TINY, per_row

# How far a tile's step moves sideways, as a share of the distance.
TURN = 0.15
# A stint is this many steps on tiles, or one estimate of the normal from this many probes.
STINT = 32
# The side of the probes' cells in pixels, by stints in turn, for an image of 32 pixels a side.
CELLS = (1, 2, 4)
# A probe's deviation in any one direction, as a share of the distance.
PROBE = 0.01
WIDEST_ANGLE = math.radians(80)
ARC_BISECTIONS = 8
# A probe moves each pixel by the root of its change so far, plus this share of the mean change.
LEAST_WEIGHT = 0.2
# The gain of an estimate varies widely, so a row turns to tiles only if they have gained this many times as much.
PREFERENCE = 3


class L2Walk(RayWalk):
    """Each row spends a stint on the method that has lately shortened its distance most for each query.

    Tiles suit hardened models, which are flat in most directions. The normal suits smooth ones, and is followed as in
    Reza et al. 2023, "CGBA: Curvature-aware Geometric Black-box Attack", https://arxiv.org/abs/2308.03163
    """

    def __init__(self, model: Classifier, batch: AttackBatch, limit: int, budget: float) -> None:
        super().__init__(model, batch, limit, budget)
        # Per row, for tiles and for the normal. A method that is untried goes first.
        self._rates = self.sizes.new_full((len(batch), 2), torch.inf)
        self._on_normal = torch.zeros_like(self.sizes, dtype=torch.bool)
        self._before = (self.sizes.clone(), self.queries.clone())

    def step(self, rows: Tensor, step: int) -> None:
        stint, within = divmod(step, STINT)
        if stint and not within:
            self._choose(rows)
            if len(chosen := rows[self._on_normal[rows]]):
                self._follow_arc(chosen, self._normals(chosen, stint))
        super().step(rows[~self._on_normal[rows]], step)

    def _choose(self, rows: Tensor) -> None:
        sizes, queries = self._before
        rates = ((sizes / self.sizes).log() / (self.queries - queries).clamp_min(1))[:, None]
        used = self._on_normal.long()[:, None]
        earlier = self._rates.gather(1, used)
        self._rates.scatter_(1, used, rates.where(earlier.isinf(), (rates + earlier) / 2))
        can_pay = self.queries + STINT + ARC_BISECTIONS <= self._limit
        self._on_normal = (PREFERENCE * self._rates[:, 1] > self._rates[:, 0]) & can_pay
        self._before = (self.sizes.clone(), self.queries.clone())

    def _normals(self, rows: Tensor, stint: int) -> Tensor:
        """Return the mean of the probes that are mistakes, less that of the others."""
        points, (channels, height, width) = self.points[rows], self.points.shape[1:]
        cell = max(1, CELLS[stint % len(CELLS)] * max(height, width) / 32)
        coarse = points.new_empty(len(rows), channels, math.ceil(height / cell), math.ceil(width / cell))
        lengths = PROBE * math.sqrt(coarse[0].numel()) * self.sizes[rows]
        weights = (points - self._batch.inputs[rows]).norm(dim=1, keepdim=True)
        weights = (weights + LEAST_WEIGHT * weights.mean((2, 3), keepdim=True)).sqrt()
        seeds = keyed_seeds(self._batch.seeds[rows.cpu().numpy()], "normal", stint)
        sums, totals, hits = torch.zeros_like(points), torch.zeros_like(points), torch.zeros_like(lengths)
        for probe in range(STINT):
            noise = interpolate(gaussian_rows(seeds, probe, coarse), (height, width), mode="bilinear") * weights
            probes = self._batch.bounds.clip_(noise * per_row(lengths / L2.lengths(noise), noise) + points)
            fooled = self._batch.goal[rows].reached(self._model.logits(probes))
            sums += (probes - points) * per_row(fooled, probes)
            totals += probes - points
            hits += fooled
        self.queries[rows] += STINT
        return sums - totals * per_row(hits / STINT, totals)

    def _follow_arc(self, rows: Tensor, normals: Tensor) -> None:
        """Follow the semicircle from the point to the sample, which leaves a flat boundary where that is nearest."""
        clean, sizes = self._batch.inputs[rows], self.sizes[rows]
        offsets = self.points[rows] - clean
        across = normals - offsets * per_row((normals * offsets).flatten(1).sum(1) / sizes**2, offsets)
        across *= per_row(sizes / L2.lengths(across).clamp_min(TINY), across)
        low, high = torch.zeros_like(sizes), torch.full_like(sizes, WIDEST_ANGLE)
        for _ in range(ARC_BISECTIONS):
            middle = (low + high) / 2
            angles = per_row(middle, offsets)
            points = clean + angles.cos() * (angles.cos() * offsets + angles.sin() * across)
            moved = self._attempt(rows, self._batch.bounds.clip_(points))
            low, high = middle.where(moved, low), high.where(moved, middle)
        self._directions[rows] = self.points[rows] - clean

    def _turned(self, rows: Tensor, tile: Tile, step: int) -> Tensor:
        """Makes the tile lighter or darker, or weakens the change there if it holds much of it."""
        clean = self._batch.inputs[rows]
        directions = self.points[rows] - clean
        inside = directions[tile]
        kinds, signs = (per_row(lots, inside) for lots in self._noise(rows, step, clean.new_empty(len(rows), 2)).T)
        lengths = per_row(self.sizes[rows], inside)
        shares = per_row(L2.lengths(inside), inside) / lengths
        weakened = inside * (1 - (2 * TURN / shares).clamp_max(1))
        pushed = inside + TURN * lengths / math.sqrt(inside[0].numel()) * torch.where(signs < 0.5, -1, 1)
        directions[tile] = torch.where((kinds < 0.5) & (shares > TURN / 3), weakened, pushed)
        return self._batch.bounds.clip_(directions.add_(clean)).sub_(clean)

    def _along(self, rows: Tensor, directions: Tensor, sizes: Tensor) -> Tensor:
        scales = sizes / L2.lengths(directions).clamp_min(TINY)
        return self._batch.bounds.clip_(directions * per_row(scales, directions) + self._batch.inputs[rows])
