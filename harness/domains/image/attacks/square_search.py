"""Random search over squares, which can be stopped and taken up again."""

import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.domains.image.attacks.leaders import Leaders
from harness.domains.image.attacks.square_moves import MOVES, PLACEMENT_DRAWS, SCHEDULE, START_DRAWS
from harness.protocol.batch import Report
from harness.protocol.rows import ActiveRows

# Random numbers are fetched for this many steps at once.
STEPS_PER_DRAW = 32
# A focused search divides the image into this many cells a side.
CELLS = 6
# How fast a cell's weight, and a row's usual change of loss, follow the answers.
FOLLOWING = 0.15
LEAST_WEIGHT = 0.05


class SquareSearch:
    """Improves the leaders' points. If it is `focused`, it prefers the places at which the loss has moved most."""

    def __init__(self, leaders: Leaders, budget: float, *, focused: bool = False) -> None:
        self._leaders = leaders
        batch = self._batch = leaders.batch
        self._moves = MOVES[batch.threat.norm](budget, batch.bounds)
        self._focused = focused
        self._weights = batch.inputs.new_ones(len(batch), CELLS * CELLS)
        self._usual_changes = batch.inputs.new_zeros(len(batch), 1)

    def start(self, searched: Tensor, points: Tensor | None = None) -> None:
        """Start from the search's own pattern, or from `points` where those are better. Each takes one query."""
        rows = self._leaders.unbroken(searched)
        if len(rows):
            starts = self._moves.start(self._batch.inputs[rows], self._batch.seeds[rows.cpu().numpy()])
            self._leaders.points[rows] = starts
            self._leaders.offer(rows, starts[:, None] if points is None else torch.stack([starts, points[rows]], 1))

    def run(self, searched: Tensor, queries: range, report: Report, schedule: int = SCHEDULE) -> None:
        """Search on the rows for which `searched` is true.

        Args:
            searched: One flag per row.
            queries: The later a query, the smaller its square. The range's step is how many are tried side by side.
            report: Takes the progress.
            schedule: Over how many queries the squares shrink to their least size.
        """
        batch, fooled = self._batch, self._leaders.fooled
        shape = batch.inputs.new_empty(
            len(batch), STEPS_PER_DRAW, queries.step, PLACEMENT_DRAWS + batch.inputs.shape[1]
        )
        active = ActiveRows(searched & ~fooled)
        for step, query in enumerate(queries):
            if not active:
                return
            if step % STEPS_PER_DRAW == 0:
                draws = uniform_rows(batch.seeds, START_DRAWS + query, shape)
            rows = active.indices
            self._step(rows, query * SCHEDULE // schedule, draws[rows, step % STEPS_PER_DRAW])
            active.keep(~fooled[rows])
            report(active.progress(step / len(queries)))

    def _step(self, rows: Tensor, query: int, draws: Tensor) -> None:
        """`draws` is shaped (rows, tries, numbers)."""
        leaders = self._leaders
        cells = self._focus(rows, draws) if self._focused else None
        repeated = rows[:, None].expand(-1, draws.shape[1]).flatten()
        clean = self._batch.inputs.index_select(0, repeated)
        candidates = self._moves.moved(clean, leaders.points.index_select(0, repeated), query, draws.flatten(0, 1))
        before = leaders.losses[rows, None]
        losses = leaders.offer(rows, candidates.unflatten(0, draws.shape[:2]))
        if cells is not None:
            self._learn(rows, cells, (losses - before).nan_to_num_(0, 0, 0))

    def _focus(self, rows: Tensor, draws: Tensor) -> Tensor:
        """Moves each square into a cell that is drawn by weight. Returns the cells."""
        ends = (self._weights[rows] + LEAST_WEIGHT).cumsum(1)
        lots = draws[:, :, 0] * ends[:, -1:]
        cells = torch.searchsorted(ends, lots).clamp_max_(CELLS * CELLS - 1)
        # The lower digits of the lot are as good as a fresh draw.
        draws[:, :, 0] = (cells // CELLS + 0.999 * (97 * draws[:, :, 0]).frac()) / CELLS
        draws[:, :, 1] = (cells % CELLS + 0.999 * draws[:, :, 1]) / CELLS
        return cells

    def _learn(self, rows: Tensor, cells: Tensor, changes: Tensor) -> None:
        sizes = changes.abs()
        usual = self._usual_changes[rows]
        usual = usual.lerp(sizes.mean(1, keepdim=True), FOLLOWING).where(usual > 0, sizes.mean(1, keepdim=True))
        self._usual_changes[rows] = usual
        weights = self._weights[rows]
        followed = weights.gather(1, cells).lerp((sizes / usual).nan_to_num_(0, 0, 0), FOLLOWING)
        self._weights[rows] = weights.scatter_reduce_(1, cells, followed, "amax", include_self=False)
