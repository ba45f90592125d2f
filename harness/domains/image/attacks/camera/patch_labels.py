"""The search for a patch on labels.

It fades the image into a mistaken one, and seeks the patch that needs the least fading.
That turns labels into a score: a change to a patch is better if it is still a success with less of the other image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patch_plan import USUAL_QUERIES
from harness.domains.image.attacks.camera.patch_starts import SCANNED_AT_ONCE, plain_colours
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
# After a failure a patch is faded more again, by this share of a step.
DRIFT = 0.1
# Shares of the queries: for a short and a long scan of the image itself, and for finding mistaken images.
FIRST_SCAN, SCAN, POOL = 0.0128, 0.2, 0.05
# So many mistaken images serve a row, and the boundary to each is found in so many halvings.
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


def search_labels(findings: Findings, canvas: Canvas) -> Tensor:
    """Search all the rows, and flag those for which no mistaken image was found."""
    scan_plainly(findings, canvas, int(FIRST_SCAN * findings.limit))
    scan_plainly(findings, canvas, int(SCAN * findings.limit))
    return _FadingSearch(findings, canvas).run()


def scan_plainly(findings: Findings, canvas: Canvas, queries: int) -> None:
    """Try patches of plain colours all over the image, without fading."""
    tries, rows = plain_colours(canvas, queries), torch.arange(len(canvas.inputs), device=canvas.inputs.device)
    for part in tries.order()[: max(1, queries)].split(SCANNED_AT_ONCE):
        if len(rows := rows[findings.can_ask(rows, len(part))]):
            findings.ask(rows, tries.points(rows, part.expand(len(rows), -1)))
            findings.report()


class _FadingSearch:
    def __init__(self, findings: Findings, canvas: Canvas) -> None:
        self._findings, self._canvas, self._batch = findings, canvas, findings.batch
        self._draws = DRAWS if findings.model.random else 1
        # The data may hold no image that the model mistakes.
        plain = torch.stack([torch.full_like(canvas.inputs[0], shade) for shade in (0, 0.5, 1)])
        self._pool = torch.cat([plain, self._batch.pool])[: int(POOL * findings.limit)]

    def run(self) -> Tensor:
        findings, no_start = self._findings, self._batch.filled(False)
        rows = torch.arange(len(no_start), device=no_start.device)
        rows = rows[findings.can_ask(rows, len(self._pool) + HELPERS * HALVINGS * self._draws)]
        if len(rows):
            helpers, has_helper = self._helpers(rows)
            no_start[rows] = ~has_helper
            if has_helper.any():
                self._walk(rows[has_helper], helpers[has_helper])
        return no_start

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
        tries = plain_colours(canvas, int(SCAN * queries))
        scan = tries.points(rows[:1], tries.order()[None])[0]
        turns = torch.arange(max(1, round(ROUNDS[0].patches * scale)), device=rows.device) % HELPERS
        leads = -torch.ones_like(full[:, turns])
        points = scan[:1].expand(len(rows), len(turns), -1)
        zeros = torch.zeros_like(helpers[:, turns])
        field = _Faded(rows, points, helpers[:, turns], leads, leads, zeros, full[:, turns], zeros.bool())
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
                    points = scan[(field.changes.sum(1, keepdim=True) + is_new.cumsum(1) - 1) % len(scan)]
                else:
                    lots = findings.lots(field.rows, count, 3, key=("labels", step))
                    points = canvas.mutated(field.points, field.changes, lots)
                self._step(field, points.where(is_new[..., None], field.points), plan.step)
                field.changes = field.changes + is_new
                findings.report()
            if plan is ROUNDS[0]:
                field.changes = torch.zeros_like(field.changes)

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
