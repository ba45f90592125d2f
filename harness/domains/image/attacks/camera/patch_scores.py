"""The search for a patch on scores: a scan of every place, and then ever longer searches at the best."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.attacks.noise import uniform_rows
from harness.core.seeds import keyed_seeds
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patches import Canvas, Field, best_of_cells, leads_of, likeliest


class Round(NamedTuple):
    # Of the queries of its heat.
    share: float
    # The patches in play at 10,000 queries.
    patches: int
    # See `Field.best`.
    optimism: float = 1


class Heat(NamedTuple):
    # Of all the queries: the most for the scan, and those of the whole heat.
    scan: float
    share: float
    rounds: tuple[Round, ...]


# A short heat breaks the weak samples for few queries.
HEATS = (
    Heat(0.0128, 0.06, (Round(0.4, 8, 2), Round(0.6, 2))),
    Heat(0.2, 0.94, (Round(0.3, 64, 3), Round(0.3, 24, 1.5), Round(0.25, 10, 1.2), Round(0.15, 4))),
)
RIVALS = 9
USUAL_QUERIES = 10_000
SCANNED_AT_ONCE = 32
# A row's scores are too coarse to follow if its scan gave fewer different margins than this.
FEWEST_MARGINS = 8
# Of a random model, for each answer.
DRAWS = 2
SOLID = True


def scan_points(canvas: Canvas, most: int) -> Tensor:
    """Return at most so many points, shaped (down, across, 2, parameter): a colour and its opposite at each place."""
    places = canvas.lattice(max(1, most // 2))
    down, across = (torch.arange(length, device=places.device) for length in places.shape[:2])
    # Neighbours differ in colour. The first channel is always on, since the opposite has it off.
    numbers = 2 * (2 * down[:, None] + across + down[:, None] // 2) + 1
    colours = (numbers[..., None] >> (torch.arange(canvas.channels, device=places.device) % 8)) % 2
    content = colours.repeat_interleave(canvas.side**2, 2).to(places)
    if not SOLID:
        content = torch.rand(content.shape, generator=torch.Generator().manual_seed(0)).round()
    return torch.stack([torch.cat([places, content], 2), torch.cat([places, 1 - content], 2)], 2)


def shuffled(count: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).permutation(count)).to(device)


def search_scores(findings: Findings, canvas: Canvas, rows: Tensor) -> Tensor:
    """Return the rows that it left early, because their scores are too coarse to follow."""
    queries = findings.limit - int(findings.queries[rows].max())
    search = _ScoreSearch(findings, canvas, rows, queries)
    coarse = rows[:0]
    for heat in HEATS:
        spent = 2 * scan_points(canvas, int(heat.scan * queries))[:, :, 0, 0].numel()
        field, is_coarse = search.scan(rows, int(heat.scan * queries))
        if heat is HEATS[-1]:
            coarse, field = field.rows[is_coarse], field.only(~is_coarse)
        search.climb(field, heat.rounds, int(heat.share * queries) - spent)
        rows = rows[~findings.fooled[rows]]
    return coarse


class _ScoreSearch:
    def __init__(self, findings: Findings, canvas: Canvas, rows: Tensor, queries: int) -> None:
        self._findings, self._canvas, self._goal = findings, canvas, findings.batch.goal
        self._seeds = keyed_seeds(findings.batch.seeds, "scores")
        self._scale = (queries / USUAL_QUERIES) ** 0.5
        self._steps = 0
        leads = leads_of(self._goal[rows], findings.logits(rows, canvas.unchanged()[rows, None]))[:, 0]
        self._clean_leads = leads.new_zeros(len(self._goal), leads.shape[1]).index_copy_(0, rows, leads)

    def scan(self, rows: Tensor, most: int) -> tuple[Field, Tensor]:
        """Return each cell's best patch for each rival, and for each row of that whether its scores are coarse."""
        findings = self._findings
        lattice = scan_points(self._canvas, most)
        points = lattice.flatten(0, 2)
        ranked = likeliest(self._goal, self._clean_leads[rows], RIVALS)
        leads = points.new_full((len(rows), len(points), ranked.indices.shape[1]), -torch.inf)
        for part in shuffled(len(points), rows.device).split(SCANNED_AT_ONCE):
            places = findings.can_ask(rows, len(part)).nonzero()[:, 0]
            if not len(places):
                break
            asked = points[part].expand(len(places), -1, -1)
            logits = findings.logits(rows[places], asked)
            findings.note(rows[places], asked, logits)
            found = leads_of(self._goal[rows[places]], logits)
            leads[places[:, None], part] = found.take_along_dim(ranked.indices[places, None], 2)
            findings.report()
        going = ~findings.fooled[rows]
        rows, leads, rivals, clean_leads = rows[going], leads[going], ranked.indices[going], ranked.values[going]
        ordered = leads.amax(2).sort(1).values
        is_coarse = (ordered[:, 1:] != ordered[:, :-1]).sum(1) < FEWEST_MARGINS - 1
        best, colours = leads.transpose(1, 2).unflatten(2, lattice.shape[:3]).max(4)
        best, indices = best_of_cells(best)
        indices = 2 * indices + colours.flatten(2).gather(2, indices)
        columns = (indices, rivals[..., None].expand_as(best), best, clean_leads[..., None].expand_as(best))
        # Until the best are known, a point's index stands for it.
        field = Field(rows, *(values.flatten(1) for values in columns)).best(256, 3)
        field.points = points[field.points]
        return field, is_coarse

    def climb(self, field: Field, rounds: tuple[Round, ...], queries: int) -> None:
        findings, random = self._findings, self._findings.model.random
        cost = 2 * DRAWS if random else 1
        number = 0
        for plan in rounds:
            patches = max(1, round(plan.patches * self._scale / cost**0.5))
            field = field.best(patches, plan.optimism)
            count = field.leads.shape[1]
            for _ in range(int(plan.share * queries / (count * cost))):
                self._steps += 1
                going = findings.can_ask(field.rows, count * cost)
                field = field if going.all() else field.only(going)
                if not len(field):
                    return
                like = field.points.new_empty(len(field), count, 3)
                lots = uniform_rows(self._seeds[field.rows.cpu().numpy()], self._steps, like)
                points = self._canvas.mutated(field.points, torch.full_like(field.rivals, number), lots)
                number += 1
                if random:
                    # A patch that was lucky once would otherwise stay for good.
                    field.leads = field.leads_in(self._goal, findings.logits(field.rows, field.points, DRAWS))
                logits = findings.logits(field.rows, points, DRAWS if random else 1)
                findings.note(field.rows, points, logits)
                field.take_better(points, field.leads_in(self._goal, logits))
            findings.report()
