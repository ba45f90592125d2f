"""Where the search for a patch starts. Each source weighs places all over the image, and puts up each cell's best."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from harness.attacks.gradients import margin_loss
from harness.attacks.noise import uniform_rows
from harness.core.seeds import keyed_seeds
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patch_plan import Forecast
from harness.domains.image.attacks.camera.patches import Canvas, Field
from harness.protocol.goal import Misclassify

# The places are divided into at most so many cells a side.
FORECAST_CELLS, SCAN_CELLS = 16, 8
SCANNED_AT_ONCE = 32
# A scan follows so many of the likeliest rivals.
SCANNED_RIVALS = 9
# A row's scores are too coarse to follow if a scan of many tries shows fewer different margins than this.
FEWEST_MARGINS = 8


class Tries(NamedTuple):
    """The tries of a scan, which are the same number at each place of a lattice."""

    # Shaped (down, across, 2).
    places: Tensor
    # Each row's contents, shaped (row, content, value), and which of them each try has, shaped (down, across, try).
    contents: Tensor
    choices: Tensor

    def points(self, rows: Tensor, numbers: Tensor) -> Tensor:
        """Return the tries of these numbers, which are shaped (row, try)."""
        places = self.places.flatten(0, 1)[numbers // self.choices.shape[2]]
        return torch.cat([places, self.contents[rows[:, None], self.choices.flatten()[numbers]]], 2)

    def order(self) -> Tensor:
        """Return the numbers of the tries, shuffled so that the first few are far apart."""
        return torch.from_numpy(np.random.default_rng(0).permutation(self.choices.numel())).to(self.places.device)


def plain_colours(canvas: Canvas, queries: int) -> Tries:
    """Return a full colour and its opposite at each place. Neighbours differ in colour."""
    places, device = canvas.lattice(max(1, queries // 2)), canvas.inputs.device
    bits = torch.arange(8, device=device)[:, None] >> (torch.arange(canvas.channels, device=device) % 3)
    contents = (bits % 2).to(places).repeat_interleave(canvas.side**2, 1).expand(len(canvas.inputs), -1, -1)
    down, across = (torch.arange(length, device=device) for length in places.shape[:2])
    colours = (2 * down[:, None] + down[:, None] // 2 + across) % 4
    return Tries(places, contents, torch.stack([colours, 7 - colours], 2))


def elsewhere(canvas: Canvas, queries: int, field: Field) -> Tries:
    """Return the contents of the field's patches, each at every place. Convolutions see a pattern anywhere."""
    count = field.points.shape[1]
    places = canvas.lattice(max(1, queries // count))
    contents = places.new_zeros(len(canvas.inputs), count, canvas.size).index_copy_(
        0, field.rows, field.points[..., 2:]
    )
    return Tries(places, contents, torch.arange(count, device=places.device).expand(*places.shape[:2], -1))


def scanned(
    findings: Findings, rows: Tensor, clean_leads: Tensor, tries: Tries, most: int, optimism: float
) -> tuple[Field, Tensor]:
    """Return the best tries of the rows that stay unbroken, and for each of those whether its scores are coarse."""
    values, rivals = _likeliest(findings, clean_leads, SCANNED_RIVALS)
    leads = values.new_full((len(rows), tries.choices.numel(), rivals.shape[1]), -torch.inf)
    for part in tries.order().split(SCANNED_AT_ONCE):
        asked = findings.can_ask(rows, len(part)).nonzero()[:, 0]
        if not len(asked):
            break
        points = tries.points(rows[asked], part.expand(len(asked), -1))
        found = findings.ask(rows[asked], points)
        leads[asked[:, None], part] = found.take_along_dim(rivals[asked, None], 2)
        findings.report()
    best, choices = leads.transpose(1, 2).unflatten(2, tries.choices.shape).max(4)
    best, places = _best_of_cells(best, SCAN_CELLS)
    numbers = places * tries.choices.shape[2] + choices.flatten(2).gather(2, places)
    # Until the best are known, a try's number stands for its point.
    columns = (numbers, rivals[..., None].expand_as(best), best, values[..., None].expand_as(best))
    going = ~findings.fooled[rows]
    field = Field.fresh(rows, *(column.flatten(1) for column in columns)).only(going).best(most, optimism)
    field.points = tries.points(field.rows, field.points)
    ordered = leads[going].amax(2).sort(1).values
    return field, 1 + (ordered[:, 1:] != ordered[:, :-1]).sum(1) < min(FEWEST_MARGINS, leads.shape[1] / 2)


def forecast(findings: Findings, canvas: Canvas, rows: Tensor, clean_leads: Tensor, plan: Forecast, most: int) -> Field:
    """Return the patches that would lead most if the model were linear. On a linear model the first is the best."""
    goal, clean = findings.batch.goal[rows], canvas.inputs[rows]
    places = canvas.lattice(math.prod(canvas.places)).flatten(0, 1)
    seeds = keyed_seeds(findings.batch.seeds[rows.cpu().numpy()], repr(plan))
    fields: list[Field] = []
    for lead, rival in zip(*(each.T for each in _likeliest(findings, clean_leads, plan.rivals)), strict=True):
        noisy = clean
        if plan.noise:
            lots = uniform_rows(keyed_seeds(seeds, rival.cpu().numpy()), 0, clean)
            noisy = clean.where(lots >= plan.noise, (2 * lots < plan.noise).to(clean))
        slopes = findings.model.gradient(noisy, goal.via(rival), margin_loss).nan_to_num(0, 0, 0)
        findings.queries[rows] += findings.model.draws
        gains = (slopes.clamp_min(0) - slopes * clean).sum(1, keepdim=True)
        for window in ((canvas.side, 1), (1, canvas.side)):
            gains = avg_pool2d(gains, window, 1, divisor_override=1)
        gains, indices = (values[:, 0] for values in _best_of_cells(gains, FORECAST_CELLS))
        gains, best = gains.topk(min(most, gains.shape[1]))
        indices = indices.gather(1, best)
        content = slopes.flatten(1)[:, None].take_along_dim(canvas.positions(places[indices]), 2) > 0
        points, leads = torch.cat([places[indices], content.to(clean)], 2), lead[:, None].expand_as(gains)
        field = Field.fresh(rows, points, rival[:, None].expand_as(gains), leads + gains, leads)
        fields = [field.joined(*fields).best(most)]
    # A forecast is no score.
    fields[0].leads = torch.full_like(fields[0].leads, -torch.inf)
    return fields[0]


def _likeliest(findings: Findings, leads: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return each row's highest leads, and their rivals. A target is the only rival there is."""
    values, rivals = leads.topk(min(most, leads.shape[1] - 1) if isinstance(findings.batch.goal, Misclassify) else 1)
    return values, rivals


def _best_of_cells(values: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Return the highest value of each cell and its flat index, for values that are shaped (row, map, down, across)."""
    cell = [math.ceil(length / cells) for length in values.shape[2:]]
    best, indices = max_pool2d(values, cell, ceil_mode=True, return_indices=True)
    return best.flatten(2), indices.flatten(2)
