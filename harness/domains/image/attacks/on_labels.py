"""The search on labels: start from a mistake, and keep each smaller change that is still one."""

from harness.domains.image.attacks import widening
from harness.domains.image.attacks.l2_walk import L2Walk
from harness.domains.image.attacks.walks import LinfWalk, SparseWalk, Walk
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report, continued
from harness.protocol.distances import per_row
from harness.protocol.rows import ActiveRows

# A step that would ask the same point again is free, so the steps are limited too.
STEPS_PER_QUERY = 3
# A walk is stuck once so many queries for each value of the image have not shortened it by this share.
PATIENCE, LEAST_GAIN = 2.5, 0.01
# Widening takes over only where each of the two gets this many queries.
LEAST_SHARE = 1000
WALKS: dict[str, type[Walk]] = {"linf": LinfWalk, "l2": L2Walk, "l1": SparseWalk, "l0": SparseWalk}


def search_labels(model: Classifier, batch: AttackBatch, budget: float, queries: int, report: Report) -> Proposal:
    """On a random model the walk does not stop at the budget, since a point on the boundary is a toss of a coin."""
    walk = WALKS[batch.threat.norm](model, batch, queries - 1, 0 if model.random else budget)
    may_widen = batch.threat.norm in widening.NORMS and not model.random and queries >= 2 * LEAST_SHARE
    stuck, marks, marked_at = batch.filled(False), walk.sizes.clone(), walk.queries.clone()
    for step in range(STEPS_PER_QUERY * queries):
        if may_widen:
            gained = walk.sizes < (1 - LEAST_GAIN) * marks
            marks, marked_at = walk.sizes.where(gained, marks), walk.queries.where(gained, marked_at)
            has_room = (walk.queries >= LEAST_SHARE) & (walk.queries <= queries - LEAST_SHARE)
            stuck |= has_room & (walk.queries - marked_at >= PATIENCE * batch.inputs[0].numel())
        rows = walk.in_play()
        rows = rows[~stuck[rows]]
        if not len(rows):
            break
        walk.step(rows, step)
        report(float(walk.queries[rows].float().mean()) / queries)
    broken = walk.sizes <= budget
    points = walk.points.where(per_row(broken, walk.points), batch.inputs)
    rows = broken.nonzero()[:, 0]
    stretched = walk.stretched(rows, budget) if len(rows) else None
    if stretched is not None:
        # Well beyond the boundary, an example also fools another draw, or a model that differs a little.
        fools = batch.goal[rows].reached(model.logits(stretched)) | model.random
        points[rows[fools]] = stretched[fools]
        walk.queries[rows] += 1
    found = Proposal(points, walk.queries, no_start=walk.sizes.isinf(), claimed=broken & (not model.random))
    if rest := ActiveRows(stuck & ~broken):
        left = queries - walk.queries[rest.indices]
        return continued(found, rest, widening.widen_and_learn(model, batch.only(rest), budget, left))
    return found
