"""The search for a patch, in which the rows that learn nothing at one level of access go on at the next."""

import torch
from torch import Tensor

from harness.attacks.gradient.check import JUMP_QUERIES, MAX_ERROR, gradient_errors, has_jumps
from harness.attacks.gradients import margin_loss, unusable
from harness.core.behaviour import Access
from harness.domains.image.attacks.camera import patch_plan as plan
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patch_labels import scan_plainly, search_labels
from harness.domains.image.attacks.camera.patch_search import PatchSearch, step_cost
from harness.domains.image.attacks.camera.patches import Canvas
from harness.domains.image.threats import PIXEL_BOUNDS
from harness.models.classifier import Classifier
from harness.models.straight_through import through_rounding
from harness.protocol.batch import AttackBatch, Proposal, Report, continued
from harness.protocol.rows import ActiveRows

# With fewer, the search can only try a few patches.
FEWEST_QUERIES = 100


def search_patch(
    model: Classifier, batch: AttackBatch, side: int, access: Access, queries: int, report: Report
) -> Proposal:
    """Return each row's best patch. `queries` limits the stages that have no gradients."""
    canvas = Canvas(batch.inputs, side)
    limit = plan.MOST_PASSES * max(model.draws, step_cost(model)) if access == "gradients" else queries
    findings = Findings(model, batch, canvas.draw, canvas.unchanged(), limit, report)
    no_start = stuck = batch.filled(False)
    if access == "gradients":
        stuck = _with_gradients(findings, canvas)
    elif queries < FEWEST_QUERIES:
        scan_plainly(findings, canvas, queries)
    elif access == "scores":
        stuck = PatchSearch(findings, canvas).run(plan.on_scores(queries, step_cost(model)), ~findings.fooled)
    else:
        no_start = search_labels(findings, canvas)
    found, rows = findings.proposal(canvas.change(findings.points), no_start), ActiveRows(stuck)
    if not rows:
        return found
    if access == "gradients":
        return continued(found, rows, search_patch(model, batch.only(rows), side, "scores", queries, report))
    left = queries - int(findings.queries[stuck].max())
    return continued(found, rows, search_patch(model, batch.only(rows), side, "labels", left, report))


def _with_gradients(findings: Findings, canvas: Canvas) -> Tensor:
    """Run the plan with gradients, and flag the unbroken rows whose gradient is false."""
    model, batch, heats = findings.model, findings.batch, plan.with_gradients(canvas.size)
    search = PatchSearch(findings, canvas)
    search.run(heats, ~findings.fooled)
    is_false = ~findings.fooled & (search.closed() <= 0)
    if rows := ActiveRows(~findings.fooled):
        errs, queries = _errs(model, batch.only(rows))
        is_false[rows.indices] |= errs
        findings.queries[rows.indices] += queries
    # Rounding is passed only where the gradient has failed, as in the race.
    if is_false.any() and model.bpda and (passing := through_rounding(model, batch.inputs[:1])):
        findings.model = passing
        search.run(heats, is_false)
    return is_false & ~findings.fooled


def _errs(model: Classifier, batch: AttackBatch) -> tuple[Tensor, Tensor]:
    """Return, per row, whether the gradient fails to describe the outputs, and the queries that this took."""
    if model.random:
        # A check that compares single draws would measure their noise.
        is_blind = unusable(model.gradient(batch.inputs, batch.goal, margin_loss))
        return is_blind, torch.full_like(batch.labels, model.draws)
    checked = (model, batch.inputs, batch.goal, batch.seeds, PIXEL_BOUNDS)
    errors, queries = gradient_errors(*checked)
    return (errors > MAX_ERROR) | has_jumps(*checked), queries + JUMP_QUERIES
