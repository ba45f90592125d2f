"""The search for a patch on labels.

It fades the image into a mistaken one, and seeks the patch that needs the least fading.
That turns labels into a score: a change to a patch is better if it is still a success with less of the other image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.core.seeds import keyed_seeds
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patch_scores import SCANNED_AT_ONCE, USUAL_QUERIES, scan_points, shuffled
from harness.domains.image.attacks.camera.patches import Canvas, Field


class Round(NamedTuple):
    # Of the queries.
    share: float
    # The patches in play at 10,000 queries.
    patches: int
    # How much less a patch is faded after a success. At 1 it is faded as far as it takes without a patch.
    step: float


# In the first round the patches take turns through the scan's points, and in the others they change a little.
ROUNDS = (Round(0.15, 24, 0.04), Round(0.22, 16, 0.02), Round(0.2, 8, 0.01), Round(0.22, 3, 0.005))
SCAN = 0.2
# After a failure a patch is faded more again, by this share of a step.
DRIFT = 0.1
# The shares of the queries for patches on the image itself, and for finding mistaken images.
FIRST_SCAN, POOL = 0.0128, 0.05
HELPERS, HALVINGS = 6, 6
# Of a random model, for each answer.
DRAWS = 3


@dataclass
class _Faded(Field):
    """A patch's rival is the image that it fades into, its lead is minus its fading, and its clean lead is -1."""

    # The share of that image at a fading of 1.
    full: Tensor
    # Whether its last query was a success, so that the next asks the same patch with less fading.
    is_pushing: Tensor
    # How many changes it has tried.
    numbers: Tensor


def search_labels(findings: Findings, canvas: Canvas, rows: Tensor) -> Tensor:
    """Return the rows for which it found no mistaken image."""
    return _LabelSearch(findings, canvas).run(rows)


def scan_plainly(findings: Findings, canvas: Canvas, rows: Tensor, most: int) -> None:
    """Try at most so many of the scan's points, without fading."""
    points = scan_points(canvas, most).flatten(0, 2)
    for part in shuffled(len(points), rows.device)[:most].split(SCANNED_AT_ONCE):
        if len(asked := rows[findings.can_ask(rows, len(part))]):
            findings.ask(asked, points[part].expand(len(asked), -1, -1))


class _LabelSearch:
    def __init__(self, findings: Findings, canvas: Canvas) -> None:
        self._findings, self._canvas, self._batch = findings, canvas, findings.batch
        self._seeds = keyed_seeds(self._batch.seeds, "labels")
        self._draws = DRAWS if findings.model.random else 1
        inputs = self._batch.inputs
        plain = torch.stack([torch.full_like(inputs[0], shade) for shade in (0, 0.5, 1)])
        self._pool = torch.cat([self._batch.pool, plain])[-max(1, int(POOL * findings.limit)) :]

    def run(self, rows: Tensor) -> Tensor:
        findings, limit = self._findings, self._findings.limit
        scan_plainly(findings, self._canvas, rows, int(FIRST_SCAN * limit))
        scan_plainly(findings, self._canvas, rows, int(SCAN * limit))
        rows = rows[findings.can_ask(rows, len(self._pool) + HELPERS * HALVINGS * self._draws)]
        if not len(rows):
            return rows
        helpers, has_helper = self._helpers(rows)
        if has_helper.any():
            self._walk(rows[has_helper], helpers[has_helper])
        return rows[~has_helper]

    def _helpers(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nearest images that are a success, of as many classes as there are, and whether a row has any."""
        logits = self._findings.model.logits(self._pool)
        self._findings.queries[rows] += len(logits)
        goal = self._batch.goal[rows]
        succeeds = torch.stack([goal.reached(answer.expand(len(rows), -1)) for answer in logits], 1)
        inputs, classes = self._batch.inputs[rows], logits.argmax(1)
        costs = torch.stack([(inputs - image).square().flatten(1).mean(1) for image in self._pool], 1)
        costs = costs.masked_fill(~succeeds, torch.inf)
        chosen = []
        for _ in range(HELPERS):
            chosen.append(costs.argmin(1))
            # No distance is above 1, so other classes come first, and then other images.
            costs = costs + (classes == classes[chosen[-1], None])
            costs.scatter_add_(1, chosen[-1][:, None], torch.ones_like(costs))
        return torch.stack(chosen, 1), succeeds.any(1)

    def _walk(self, rows: Tensor, helpers: Tensor) -> None:
        findings, canvas = self._findings, self._canvas
        full = self._boundaries(rows, helpers)
        queries = findings.limit / self._draws
        scale = (queries / USUAL_QUERIES) ** 0.5
        scan = scan_points(canvas, int(SCAN * queries)).flatten(0, 2)
        scan = scan[shuffled(len(scan), rows.device)]
        turns = torch.arange(max(1, round(ROUNDS[0].patches * scale)), device=rows.device) % HELPERS
        leads = -torch.ones_like(full[:, turns])
        points = scan[:1].expand(len(rows), len(turns), -1)
        zeros = torch.zeros_like(helpers[:, turns])
        field = _Faded(rows, points, helpers[:, turns], leads, leads, full[:, turns], zeros.bool(), zeros)
        step = 0
        for plan in ROUNDS:
            field = field.best(max(1, round(plan.patches * scale)))
            count = field.leads.shape[1]
            for _ in range(int(plan.share * queries / count)):
                step += 1
                going = findings.can_ask(field.rows, count * self._draws)
                field = field if going.all() else field.only(going)
                if not len(field):
                    return
                is_new = ~field.is_pushing
                if plan is ROUNDS[0]:
                    points = scan[(field.numbers.sum(1, keepdim=True) + is_new.cumsum(1) - 1) % len(scan)]
                else:
                    like = field.points.new_empty(len(field), count, 3)
                    lots = uniform_rows(self._seeds[field.rows.cpu().numpy()], step, like)
                    points = canvas.mutated(field.points, field.numbers, lots)
                self._step(field, points.where(is_new[..., None], field.points), plan.step)
                field.numbers = field.numbers + is_new
            if plan is ROUNDS[0]:
                field.numbers = torch.zeros_like(field.numbers)
            findings.report()

    def _step(self, field: _Faded, points: Tensor, size: float) -> None:
        logits = self._faded_logits(field.rows, points, field.rivals, -field.leads * field.full)
        self._findings.note(field.rows, points, logits, allowed=field.leads == 0)
        field.is_pushing = self._succeed(field.rows, logits)
        field.points = points.where(field.is_pushing[..., None], field.points)
        field.leads = (field.leads + size * torch.where(field.is_pushing, 1, -DRIFT)).clamp(-1, 0)

    def _boundaries(self, rows: Tensor, helpers: Tensor) -> Tensor:
        """Return a share of each helper that is just too small to be a success without a patch."""
        low = torch.zeros_like(helpers, dtype=self._pool.dtype)
        for halving in range(1, HALVINGS + 1):
            middle = low + 0.5**halving
            low = low.where(self._succeed(rows, self._faded_logits(rows, None, helpers, middle)), middle)
        return low

    def _faded_logits(self, rows: Tensor, points: Tensor | None, helpers: Tensor, shares: Tensor) -> Tensor:
        def draw(owners: Tensor, columns: Tensor) -> Tensor:
            images = self._batch.inputs.index_select(0, owners)
            towards = self._pool.index_select(0, columns[:, 0].long()).sub_(images)
            images = images.add_(towards.mul_(columns[:, 1, None, None, None])).clamp_(0, 1)
            return images if points is None else self._canvas.paste(images.flatten(1), columns[:, 2:])

        columns = torch.stack([helpers.to(shares), shares], 2)
        columns = columns if points is None else torch.cat([columns, points], 2)
        return self._findings.logits(rows, columns, self._draws, draw)

    def _succeed(self, rows: Tensor, logits: Tensor) -> Tensor:
        return self._batch.goal[rows].repeated(logits.shape[1]).reached(logits.flatten(0, 1)).view(logits.shape[:2])
