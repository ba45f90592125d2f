"""The search for a patch with gradients: a linear forecast for every place, and then ever longer runs at the best."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from harness.attacks.gradients import margin_loss
from harness.attacks.noise import uniform_rows
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patches import Canvas, Field, best_of_cells, leads_of, likeliest
from harness.protocol.distances import TINY


class Round(NamedTuple):
    patches: int
    steps: int
    # See `Field.best`.
    optimism: float = 1
    # The first step's size, from which the others fall.
    pace: float = 0.5
    # If it is set, the patches are so many of the best, and copies of those at the places around them.
    parents: int = 0


FIRST_RIVALS, FIRST_ROUNDS = 2, (Round(2, 4),)
RIVALS, ROUNDS = 100, (Round(48, 3, 1), Round(16, 6, 1.5), Round(12, 5, 1.2, 0.5, 3), Round(3, 12))
# A row that has closed this share of its clean margin gets these rounds too, from forecasts at noisy images.
NEAR, MORE_ROUNDS = 0.6, (Round(64, 4, 1), Round(24, 8, 1.5))
LAST = ((0.6, Round(18, 8, 1, 0.5, 2)), (0.8, Round(18, 12, 1, 0.7, 3)), (0.8, Round(2, 30, 1, 0.3)))
MOMENTUM = 0.5
NOISE = 0.5
AROUND = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))


class GradientSearch:
    def __init__(self, findings: Findings, canvas: Canvas) -> None:
        self._findings, self._canvas, self._batch = findings, canvas, findings.batch
        rows = torch.arange(len(self._batch), device=canvas.inputs.device)
        logits = findings.logits(rows, canvas.unchanged()[:, None], findings.model.draws)
        self._clean_leads = leads_of(self._batch.goal, logits)[:, 0]

    def run(self, rows: Tensor) -> None:
        field = self._climb(self._forecast(rows, FIRST_RIVALS, FIRST_ROUNDS[0].patches), FIRST_ROUNDS)
        if len(field):
            field = self._climb(self._forecast(field.rows, RIVALS, ROUNDS[0].patches), ROUNDS)
        field = field.only(self.closed()[field.rows] >= NEAR)
        if len(field):
            others = self._climb(self._forecast(field.rows, 9, MORE_ROUNDS[0].patches, NOISE), MORE_ROUNDS)
            field = field.only(~self._findings.fooled[field.rows]).joined(others)
        for least, last in LAST:
            field = self._climb(field.only(self.closed()[field.rows] >= least), (last,))

    def closed(self) -> Tensor:
        """Return the share of its clean margin that each row's best patch has closed."""
        return 1 - self._findings.merits / self._clean_leads.amax(1).clamp_max(-TINY)

    def _forecast(self, rows: Tensor, most_rivals: int, count: int, noise: float = 0) -> Field:
        """Return the patches that would lead most if the model were linear. On a linear model the first is the best."""
        canvas, goal = self._canvas, self._batch.goal[rows]
        clean = canvas.inputs[rows]
        places = canvas.lattice(clean[0].numel()).flatten(0, 1)
        ranked = likeliest(goal, self._clean_leads[rows], most_rivals)
        field = None
        for number, (rivals, clean_leads) in enumerate(zip(ranked.indices.T, ranked.values.T, strict=True)):
            at = clean
            if noise:
                at = clean.lerp(uniform_rows(self._batch.seeds[rows.cpu().numpy()], number, clean).round(), noise)
            slopes = self._findings.model.gradient(at, goal.via(rivals), margin_loss).nan_to_num(0, 0, 0)
            self._findings.queries[rows] += self._findings.model.draws
            gains = (slopes.clamp_min(0) - slopes * clean).sum(1, keepdim=True)
            for window in ((canvas.side, 1), (1, canvas.side)):
                gains = avg_pool2d(gains, window, 1, divisor_override=1)
            gains, indices = (values[:, 0] for values in best_of_cells(gains))
            content = slopes.flatten(1)[:, None].take_along_dim(canvas.positions(places[indices]), 2) > 0
            points = torch.cat([places[indices], content.to(clean)], 2)
            clean_leads = clean_leads[:, None].expand_as(gains)
            new = Field(rows, points, rivals[:, None].expand_as(gains), clean_leads + gains, clean_leads)
            field = (field.joined(new) if field else new).best(count)
        assert field is not None
        field.leads = torch.full_like(field.leads, -torch.inf)
        return field

    def _climb(self, field: Field, rounds: tuple[Round, ...]) -> Field:
        """Return the patches of the last round, for the rows that are still unbroken."""
        for plan in rounds:
            if not len(field):
                break
            field = self._entrants(field, plan)
            points, heading = field.points, torch.zeros_like(field.points[..., 2:])
            for step in range(plan.steps):
                logits, slopes = self._logits_and_slopes(field, points)
                self._findings.note(field.rows, points, logits)
                field.take_better(points, field.leads_in(self._batch.goal, logits))
                heading = MOMENTUM * heading + slopes / slopes.abs().mean(2, keepdim=True).clamp_min(TINY)
                content = points[..., 2:] + plan.pace * (1 - step / plan.steps) * heading.sign()
                points = torch.cat([points[..., :2], content.clamp_(0, 1)], 2)
                going = ~self._findings.fooled[field.rows]
                if not going.all():
                    field, points, heading = field.only(going), points[going], heading[going]
                if not len(field):
                    break
            self._findings.report()
        return field

    def _entrants(self, field: Field, plan: Round) -> Field:
        if not plan.parents:
            return field.best(plan.patches, plan.optimism)
        parents = field.best(plan.parents, plan.optimism)
        count = parents.leads.shape[1]
        numbers = torch.arange(min(plan.patches, count * len(AROUND)), device=field.rows.device)
        copies = parents.chosen((numbers % count).expand(len(field), -1))
        steps = field.points.new_tensor(AROUND)[numbers // count]
        copies.points = self._canvas.moved(copies.points, steps, torch.zeros_like(copies.leads, dtype=torch.bool))
        copies.leads = copies.leads.masked_fill(numbers >= count, -torch.inf)
        return copies

    def _logits_and_slopes(self, field: Field, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, and the gradient of each rival's lead within its patch."""
        model, count = self._findings.model, points.shape[1]
        columns = (field.rows.repeat_interleave(count), points.flatten(0, 1), field.rivals.flatten())
        logits, slopes = [], []
        for owners, part, rivals in zip(*(column.split(model.rows_per_call) for column in columns), strict=True):
            goal = self._batch.goal[owners].via(rivals)
            answers, gradient = model.logits_and_gradient(self._canvas.draw(owners, part), goal, margin_loss)
            logits.append(answers)
            slopes.append(gradient.flatten(1).gather(1, self._canvas.positions(part)).nan_to_num(0, 0, 0))
        self._findings.queries[field.rows] += count * model.draws
        return torch.cat(logits).unflatten(0, points.shape[:2]), torch.cat(slopes).unflatten(0, points.shape[:2])
