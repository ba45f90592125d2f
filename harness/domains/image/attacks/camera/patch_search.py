"""The search for a patch with gradients or scores, which carries out a plan of `patch_plan`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from harness.attacks.gradients import margin_loss
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patch_plan import Climb, Flips, Forecast, Heat, Nearby
from harness.domains.image.attacks.camera.patch_starts import elsewhere, forecast, plain_colours, scanned
from harness.domains.image.attacks.camera.patches import Canvas, Field
from harness.models.classifier import Classifier
from harness.protocol.distances import TINY

MOMENTUM = 0.8
# So many patches of each row outlast their heat.
KEPT = 8
# A heat is repeated for a row that so many more such gains would break.
HOPE = 15
# Of a random model, for each score.
DRAWS = 2


def step_cost(model: Classifier) -> int:
    """Return the queries for one step of one patch in `Flips`."""
    return 2 * DRAWS if model.random else 1


class PatchSearch:
    """Keeps each row's best patches from heat to heat. It begins by asking about the clean images."""

    def __init__(self, findings: Findings, canvas: Canvas) -> None:
        self._findings, self._canvas, self._goal = findings, canvas, findings.batch.goal
        points = canvas.unchanged()[:, None]
        rows = torch.arange(len(points), device=points.device)
        self._clean_leads = findings.leads(rows, findings.logits(rows, points, findings.model.draws))[:, 0]
        zeros = points.new_zeros(len(points), KEPT)
        self._kept = Field.fresh(rows, points.repeat(1, KEPT, 1), zeros.long(), zeros - torch.inf, zeros)

    def closed(self) -> Tensor:
        """Return the share of its clean margin that each row's best patch has closed."""
        return 1 - self._findings.merits / self._clean_leads.amax(1).clamp_max(-TINY)

    def run(self, plan: Sequence[Heat], among: Tensor) -> Tensor:
        """Search the flagged rows, and flag those that were left because their scores are too coarse to follow."""
        findings, coarse = self._findings, torch.zeros_like(among)
        closed = self.closed()
        for heat in plan:
            closed, earlier = self.closed(), closed
            rows = (among & ~coarse & ~(closed < heat.closed) & ~(closed - earlier < heat.gained)).nonzero()[:, 0]
            for turn in range(heat.times):
                rows = rows[findings.can_ask(rows, 1)]
                if not len(rows):
                    break
                before = findings.merits[rows]
                coarse[self._run_heat(heat, rows, turn)] = True
                after = findings.merits[rows]
                rows = rows[after + HOPE * (after - before) > 0]
        return coarse

    def _run_heat(self, heat: Heat, rows: Tensor, turn: int) -> Tensor:
        """Return the rows that leave the plan."""
        findings, canvas, source, first = self._findings, self._canvas, heat.source, heat.rounds[0]
        field, leaving = self._kept.only(rows), rows[:0]
        if isinstance(source, Forecast):
            field = forecast(findings, canvas, rows, self._clean_leads[rows], source, first.patches)
        elif isinstance(source, Nearby):
            field = field.chosen(
                (torch.arange(first.patches, device=rows.device) % source.parents).expand(len(rows), -1)
            )
            lots = findings.lots(rows, first.patches, 3, key=("nearby", turn))
            field.points, field.leads = canvas.moved(field.points, lots), field.leads - torch.inf
        elif source:
            best = field.distinct(by_place=False).first(source.contents)
            tries = (
                elsewhere(canvas, source.queries, best) if source.contents else plain_colours(canvas, source.queries)
            )
            field, is_coarse = scanned(findings, rows, self._clean_leads[rows], tries, first.patches, first.optimism)
            if source.tests_scores:
                field, leaving = field.only(~is_coarse), field.rows[is_coarse]
        for each in heat.rounds:
            field = field.best(each.patches, each.optimism)
            field = self._climb(field, each) if isinstance(each, Climb) else self._flip(field, each)
            findings.report()
        self._keep(field)
        return leaving

    def _keep(self, field: Field) -> None:
        best = field.joined(self._kept.only(field.rows)).distinct().first(KEPT)
        for name in ("points", "rivals", "leads", "clean_leads", "changes"):
            getattr(self._kept, name)[field.rows] = getattr(best, name)

    def _climb(self, field: Field, plan: Climb) -> Field:
        points, heading = field.points, torch.zeros_like(field.points[..., 2:])
        for step in range(plan.steps):
            if not len(field):
                break
            if step < plan.steps - 1:
                logits, slopes = self._logits_and_slopes(field, points)
            else:
                # The last point needs no gradient.
                logits, slopes = self._findings.logits(field.rows, points, self._findings.model.draws), heading
            field.take_better(points, field.of_rivals(self._findings.note(field.rows, points, logits)))
            heading = MOMENTUM * heading + slopes / slopes.abs().mean(2, keepdim=True).clamp_min(TINY)
            content = points[..., 2:] + plan.pace * (1 - step / plan.steps) * heading.sign()
            points = torch.cat([points[..., :2], content.clamp_(0, 1)], 2)
            going = ~self._findings.fooled[field.rows]
            if not going.all():
                field, points, heading = field.only(going), points[going], heading[going]
        return field

    def _logits_and_slopes(self, field: Field, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, and the gradient of each rival's lead within its patch."""
        model, patches = self._findings.model, points.shape[1]
        columns = (field.rows.repeat_interleave(patches), points.flatten(0, 1), field.rivals.flatten())
        logits, slopes = [], []
        for owners, part, rivals in zip(*(column.split(model.rows_per_call) for column in columns), strict=True):
            goal = self._goal[owners].via(rivals)
            answers, gradient = model.logits_and_gradient(self._canvas.draw(owners, part), goal, margin_loss)
            logits.append(answers)
            slopes.append(gradient.flatten(1).gather(1, self._canvas.positions(part)).nan_to_num(0, 0, 0))
        self._findings.queries[field.rows] += patches * model.draws
        return torch.cat(logits).unflatten(0, points.shape[:2]), torch.cat(slopes).unflatten(0, points.shape[:2])

    def _flip(self, field: Field, plan: Flips) -> Field:
        findings, random = self._findings, self._findings.model.random
        patches = field.leads.shape[1]
        for step in range(plan.steps):
            going = findings.can_ask(field.rows, patches * step_cost(findings.model))
            field = field if going.all() else field.only(going)
            if not len(field):
                break
            lots = findings.lots(field.rows, patches, 3, key=(repr(plan), step))
            points = self._canvas.mutated(field.points, field.changes, lots)
            field.changes = field.changes + 1
            if random:
                # A patch that was lucky once would otherwise stay for good.
                again = findings.logits(field.rows, field.points, DRAWS)
                field.leads = field.of_rivals(findings.leads(field.rows, again))
            field.take_better(points, field.of_rivals(findings.ask(field.rows, points, DRAWS if random else 1)))
            findings.report()
        return field
