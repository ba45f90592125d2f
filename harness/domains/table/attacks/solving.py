"""Putting the rows of a batch to the solver: alone for trees and linear models, and after an attack for networks."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.base import Found
from harness.domains.table.attacks.capgd import descend_at_any_scale
from harness.domains.table.attacks.stages import QUERIES, Stages
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.network_encoding import NetworkEncoding
from harness.domains.table.exact.network_solver import NetworkRow, NetworkSolver
from harness.domains.table.exact.score_solver import ScoredRow, ScoreSolver
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, part_of

# The share of its seconds that settles most rows of a network, in less time than the searches would take.
MOMENT = 0.005
# A solver that persists gets at least this many seconds at first, or a short limit would send it all to the searches.
SHORTEST_MOMENT = 0.05


def solve_scores(
    encoding: Encoding, model: Classifier, batch: AttackBatch, region: Region, seconds: float, known: Tensor | None
) -> Found:
    """`known` has a row for each, which may be a success."""
    positions = encoding.positions(lambda rows: model.logits(torch.from_numpy(rows).to(model.device)).argmax(1))
    rows, causes = region.clean[:, 0].clone(), np.zeros(len(batch), np.int8)
    broken, settled = torch.zeros(2, len(batch), dtype=torch.bool)
    inputs, scores = (encoding.inputs(rows.numpy()).copy(), encoding.scores(rows.numpy())) if len(batch) else ((), ())
    for row in range(len(batch)):
        scored = ScoredRow(encoding, inputs[row], scores[row], positions.get(int(batch.labels[row])))
        solver = ScoreSolver(model, batch.goal[row : row + 1], region[row : row + 1], seconds, scored)
        causes[row], settled[row] = solver.solve(None if known is None else known[row : row + 1])
        rows[row], broken[row] = solver.row, solver.broken
        batch.report((row + 1) / len(batch))
    return Found(rows, torch.zeros(len(batch), dtype=torch.long), broken, causes, settled=settled)


def attack_and_solve(
    encoding: NetworkEncoding, stages: Stages, batch: AttackBatch, seconds: float, *, persists: bool
) -> Found:
    """Run the default attack's stages, and give the solver a moment for each row that the first of them leaves.

    If it `persists`, a row that they all leave gets the rest of `seconds`. One that is not settled has still held.
    """
    asking, is_cost = stages.asking, stages.asking.region.norm == COST
    rows = encoding.rows(batch.goal, asking.region)
    early = [stages.brief_search] * stages.begins_briefly(batch) + stages.in_order
    # In `cost`, another success would lead the searches to other and perhaps dearer ones.
    early, late = (early, []) if is_cost else (early[:1], early[1:])
    parts = [replace(batch, report=part_of(batch.report, part, 4)) for part in range(4)]
    moment = max(MOMENT * seconds, min(SHORTEST_MOMENT, seconds / 2) if persists else 0)
    stages.run(early, parts[0])
    if not (persists and is_cost):
        _solve(rows, asking, parts[1], moment)
    if not stages.has_gradients:
        _descend(encoding.with_gradients, asking, batch)
    stages.run(late, parts[2])
    if persists:
        _solve(rows, asking, parts[3], seconds - moment)
    return replace(asking.found(), settled=asking.settled)


def _solve(rows: list[NetworkRow], asking: Asking, batch: AttackBatch, seconds: float) -> None:
    """A row that is neither broken nor proved stays as the searches left it."""
    region, is_cost = asking.region, asking.region.norm == COST
    wanted = (asking.is_open | (asking.broken & is_cost)).nonzero()[:, 0].tolist()
    for done, row in enumerate(wanted, 1):
        alone = slice(row, row + 1)
        solver = NetworkSolver(asking.model, batch.goal[alone], region[alone], seconds, rows[row])
        _, is_settled = solver.solve(asking.rows[alone] if asking.broken[row] else None)
        if solver.broken or (is_settled and not region[alone].contains(asking.rows[alone, None])):
            asking.rows[row], asking.broken[row] = solver.row, solver.broken
        asking.proved[row] = is_settled and (is_cost or not solver.broken)
        batch.report(done / len(wanted))


def _descend(copy: Classifier, asking: Asking, batch: AttackBatch) -> None:
    """Follow the gradients of the network that was read. Only the last row of each descent is put to the model."""
    on_copy = Asking(copy, batch.goal, asking.region, QUERIES, doubts_luck=False)
    on_copy.proved |= ~asking.is_open
    if on_copy.goes_on.any():
        descend_at_any_scale(on_copy, batch)
    rows = on_copy.broken.nonzero()[:, 0]
    if len(rows):
        logits = asking.model.logits(on_copy.rows[rows].to(asking.model.device)).cpu()
        rows = rows[asking.goal[rows].reached(logits)]
        asking.rows[rows], asking.broken[rows] = on_copy.rows[rows], True
