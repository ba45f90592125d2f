"""Random search over squares, which can be stopped and taken up again."""

import torch
from torch import Tensor

from harness.attacks.batch import AttackBatch, Report
from harness.attacks.distances import per_row
from harness.attacks.noise import uniform_rows
from harness.attacks.rows import ActiveRows
from harness.domains.image.attacks.square_moves import MOVES, PLACEMENT_DRAWS, SCHEDULE, START_DRAWS
from harness.models.classifier import Classifier, Loss
from harness.models.goals import reached

# Random numbers are fetched for this many steps at once.
STEPS_PER_DRAW = 32


class SquareSearch:
    """Keeps each row's best point, until one reaches the row's goal."""

    def __init__(self, model: Classifier, batch: AttackBatch, budget: float, loss: Loss) -> None:
        """Spends one query on the start."""
        self._model = model
        self._batch = batch
        self._moves = MOVES[batch.threat.norm](budget, batch.bounds)
        self._loss = loss
        self.points = self._moves.start(batch.inputs, batch.seeds)
        self.losses, self.fooled = self._judged(self.points, batch.goals)
        self.queries = torch.ones_like(batch.goals)

    def adopt(self, points: Tensor) -> None:
        """Spends one query on these points, and goes on from those that are better."""
        losses, fooled = self._judged(points, self._batch.goals)
        better = fooled | (~self.fooled & (losses > self.losses))
        self.points = points.where(per_row(better, points), self.points)
        self.losses = losses.where(better, self.losses)
        self.fooled |= fooled
        self.queries += 1

    def run(self, searched: Tensor, queries: range, report: Report, schedule: int = SCHEDULE) -> None:
        """Search on the rows for which `searched` is true.

        Args:
            searched: One flag per row.
            queries: The later a query, the smaller its square. The range's step is how many are tried side by side.
            report: Takes the progress.
            schedule: Over how many queries the squares shrink to their least size.
        """
        batch = self._batch
        tries = queries.step
        shape = batch.inputs.new_empty(len(batch), STEPS_PER_DRAW, tries, PLACEMENT_DRAWS + batch.inputs.shape[1])
        active = ActiveRows(searched & ~self.fooled)
        for step, query in enumerate(queries):
            if not active:
                return
            if step % STEPS_PER_DRAW == 0:
                draws = uniform_rows(batch.seeds, START_DRAWS + query, shape)
            rows = active.indices
            self._step(rows, query * SCHEDULE // schedule, draws[rows, step % STEPS_PER_DRAW])
            active.keep(~self.fooled[rows])
            report(active.progress(step / len(queries)))

    def _step(self, rows: Tensor, query: int, draws: Tensor) -> None:
        """`draws` is shaped (rows, tries, numbers). Each row keeps its best try, if that is an improvement."""
        tries = draws.shape[1]
        repeated = rows[:, None].expand(-1, tries).flatten()
        clean = self._batch.inputs.index_select(0, repeated)
        candidates = self._moves.moved(clean, self.points.index_select(0, repeated), query, draws.flatten(0, 1))
        losses, fooled = self._judged(candidates, self._batch.goals[repeated])
        merit = losses.masked_fill(fooled, torch.inf)
        if tries > 1:
            best = merit.view(-1, tries).argmax(1) + tries * torch.arange(len(rows), device=rows.device)
            candidates, losses, fooled, merit = candidates[best], losses[best], fooled[best], merit[best]
        better = merit > self.losses[rows]
        self.points[rows] = candidates.where(per_row(better, candidates), self.points.index_select(0, rows))
        self.losses[rows] = losses.where(better, self.losses[rows])
        self.fooled[rows] = fooled
        self.queries[rows] += tries

    def _judged(self, points: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and whether the goal is reached. Outputs that are not finite are the worst there is."""
        logits = self._model.logits(points)
        losses = self._loss(logits, goals).where(logits.isfinite().all(1), -torch.inf)
        return losses, reached(logits, goals)
