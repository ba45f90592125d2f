"""The search on scores, in which each row goes on with the method that serves it best."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.attacks.gradients import margin_loss
from harness.domains.image.attacks.cosine_search import CosineSearch
from harness.domains.image.attacks.leaders import Leaders
from harness.domains.image.attacks.on_labels import search_labels
from harness.domains.image.attacks.pixel_search import POWERS, PixelSearch
from harness.domains.image.attacks.square_moves import MOVES
from harness.domains.image.attacks.square_search import SquareSearch
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report, continued, part_of
from harness.protocol.rows import ActiveRows

# Shares of the queries: the first look at the scores, the trial of each other method, and the squares at the end.
LOOK = 0.1
TRIAL = 0.1
POLISH = 0.15
# After this share, a row with coarse scores turns to labels.
COARSE = 0.8
# A row's scores are too coarse to follow if this share of the first answers ties with the best.
MOST_TIES = 0.5
# In widths of the bounds. Two queries this far apart tell whether scores move in steps.
NUDGE = 1e-4
STEP_QUERIES = 2
# Of a random model, for each answer.
DRAWS = 4
# With fewer, the first look would tell nothing.
FEWEST_QUERIES = 40


class Abandoned(NamedTuple):
    """The rows that a search left because their scores tie, and the answers that it had spent on each."""

    rows: Tensor
    answers: int


def search_scores(
    model: Classifier, batch: AttackBatch, budget: float, queries: int, report: Report, jumps: Tensor | bool = False
) -> Proposal:
    """Rows whose scores are coarse end with the search on labels. `jumps` flags those known to move in steps."""
    if queries < FEWEST_QUERIES:
        return search_labels(model, batch, budget, queries, report)
    draws = DRAWS if model.random else 1
    leaders = Leaders(model, batch, margin_loss, draws)
    stepwise = _moves_in_steps(leaders) | jumps
    answers = queries // draws - STEP_QUERIES
    search = _search_densely if batch.threat.norm in MOVES else _search_pixels
    coarse, looked = search(leaders, budget, answers, stepwise, part_of(report, 0, 2))

    # Coarse scores that move at all still tell which single changes matter.
    moving = coarse & (leaders.ties < leaders.answers - 1 - STEP_QUERIES) & (batch.threat.norm in POWERS)
    changes = range(looked + 2, int(COARSE * answers))
    if moving.any():
        pixels = PixelSearch(leaders, budget)
        pixels.start(moving, batch.inputs)
        pixels.run(moving, changes, part_of(report, 1, 2), stepwise)
    found = Proposal(leaders.points, leaders.queries, claimed=leaders.fooled)
    for among, spent in ((coarse & ~moving, changes.start), (moving, changes.stop)):
        if rows := ActiveRows(among & ~leaders.fooled):
            left = queries - (spent + STEP_QUERIES) * draws
            found = continued(found, rows, search_labels(model, batch.only(rows), budget, left, part_of(report, 1, 2)))
    return found


def _moves_in_steps(leaders: Leaders) -> Tensor:
    """Return, per row, whether two points that are all but the same get the very same scores."""
    batch = leaders.batch
    nudge = NUDGE * batch.bounds.width * (batch.bounds.middle - batch.inputs).sign()
    logits = leaders.ask(
        leaders.unbroken(~leaders.fooled), torch.stack([batch.inputs + nudge, batch.inputs + 2 * nudge], 1)
    )
    return (logits[:, 0] == logits[:, 1]).all(1)


def _search_densely(leaders: Leaders, budget: float, queries: int, stepwise: Tensor, report: Report) -> Abandoned:
    look, trial, polish = (int(share * queries) for share in (LOOK, TRIAL, POLISH))
    everyone = torch.ones_like(leaders.fooled)
    squares, waves = SquareSearch(leaders, budget, focused=True), CosineSearch(leaders, budget)
    squares.start(everyone)
    squares.run(everyone, range(look), part_of(report, 0, 5), queries)
    fine = _has_fine_scores(leaders)
    losses = [leaders.losses.clone(), waves.losses]
    waves.run(fine, trial, part_of(report, 1, 5))
    pixels = PixelSearch(leaders, budget) if leaders.batch.threat.norm in POWERS else None
    if pixels:
        pixels.start(everyone, leaders.batch.inputs)
        pixels.run(everyone, range(trial - 1), lambda share: None, stepwise)
        losses.append(pixels.losses)

    best = torch.stack(losses).argmax(0).where(fine, -1)
    main = range(look, queries - 1 - polish - trial * (len(losses) - 1))
    squares.run(best == 0, main, part_of(report, 2, 5), queries)
    waves.run(best == 1, len(main), part_of(report, 3, 5))
    if pixels:
        pixels.run(best == 2, range(main.start, main.stop + polish), lambda share: None, stepwise)
    squares.run(fine & (best < 2), range(main.stop, main.stop + polish), part_of(report, 4, 5), queries)
    return Abandoned(~fine, look + trial * bool(pixels))


def _search_pixels(leaders: Leaders, budget: float, queries: int, stepwise: Tensor, report: Report) -> Abandoned:
    look = int(LOOK * queries)
    everyone = torch.ones_like(leaders.fooled)
    pixels = PixelSearch(leaders, budget)
    pixels.start(everyone, leaders.batch.inputs)
    pixels.run(everyone, range(look), part_of(report, 0, 2))
    fine = _has_fine_scores(leaders)
    pixels.run(fine, range(look, queries - 1), part_of(report, 1, 2), stepwise)
    return Abandoned(~fine, look)


def _has_fine_scores(leaders: Leaders) -> Tensor:
    """Too few queries to tell count as coarse scores, since labels always serve."""
    return leaders.ties < MOST_TIES * (leaders.answers - 1 - STEP_QUERIES)
