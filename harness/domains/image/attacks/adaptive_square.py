"""A Square attack that adapts to a detector."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.black_box.base import ScoreAttack
from harness.attacks.gradients import log_odds_loss, margin_loss
from harness.attacks.noise import gaussian_rows, uniform_rows
from harness.core.budgets import Norm
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.distances import per_row
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

SQUARES_ACROSS = 10
# The share of the squares that a query draws anew is never less than this, so that each answer says something.
LEAST_SHARE = 0.1
BISECTIONS = 4
# After those, the share's logarithm moves by these steps, which balance where a fifth of the queries are refused.
STEP_UP = 0.16
STEP_DOWN = 0.04
# How fast the loss that counts as usual follows the answers.
USUAL_LOSS_RATE = 0.2


class AdaptiveSquare(ScoreAttack):
    """A Square attack that adapts to a query detector. It changes many squares in each query, and bisects for the
    fewest that are not refused, as OARS does.

    So large a change seldom improves on the best point, which is all that plain Square looks for. Instead, every answer
    counts for or against the sign that each value had, and the next query starts from the signs that lead.

    Feng, Hooda, Mangaokar, Fawaz, Jha and Prakash 2023, "Stateful Defenses for Machine Learning Models Are Not Yet
    Secure Against Black-box Attacks", https://arxiv.org/abs/2303.06280

    Args:
        queries: The most queries that the attack may spend on one sample, refused ones included.
    """

    kind = "adaptive_square"
    norms = ("linf",)
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        return Traits(
            norm=self.norm,
            access="scores",
            targeted=self.targeted,
            wrapped=self.noise is not None,
            method=Method(query_limit=self.queries, evades_detection=True),
        )

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for done, budget in enumerate(budgets):
            yield self._search(model, batch, budget, part_of(batch.report, done, len(budgets)))

    def _search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        loss_of = log_odds_loss if self.targeted else margin_loss
        clean = batch.inputs
        result = clean.clone()
        queries = batch.filled(0)
        # It begins with Square's vertical stripes, which the first answers outweigh.
        evidence = 1e-6 * gaussian_rows(batch.seeds, 0, clean[:, :, :1]).sign_().expand_as(clean)
        usual_losses = clean.new_full((len(batch),), torch.nan)
        shares = clean.new_full((len(batch),), math.sqrt(LEAST_SHARE))
        active = ActiveRows.all_of(clean)
        for query in range(self.queries):
            rows = active.indices
            searching = batch.only(active)
            leading = evidence[rows].sign()
            signs = _redrawn(leading, shares[rows], searching, query)
            points = batch.bounds.clip_(searching.inputs + budget * signs)
            logits = model.logits(points)
            queries[rows] += 1

            is_answered = logits.isfinite().all(1)
            losses = loss_of(logits, searching.goal).where(is_answered, torch.nan)
            surprise = (losses - usual_losses[rows]).nan_to_num(0)
            expected_signs = leading * per_row(1 - shares[rows], leading)
            evidence[rows] += per_row(surprise, signs) * (signs - expected_signs)
            usual = usual_losses[rows] + USUAL_LOSS_RATE * surprise
            usual_losses[rows] = usual.where(usual.isfinite(), losses)
            shares[rows] = _next_shares(shares[rows], is_answered, query)

            fooled = searching.goal.reached(logits)
            result[active.drop(fooled)] = points[fooled]
            if not active:
                break
            report(active.progress(query / self.queries))
        # Where the scores never moved, the search had nothing to follow.
        is_flat = (evidence.abs().flatten(1).amax(1) <= 1e-6) & (queries > 1)
        return Proposal(result, queries, no_gradient=is_flat, claimed=~active.mask())


def _redrawn(signs: Tensor, shares: Tensor, batch: AttackBatch, query: int) -> Tensor:
    """Return the signs, drawn anew in a share of the squares, per channel. Their grid moves with each query."""
    rows, channels, height, width = signs.shape
    side = max(1, min(height, width) // SQUARES_ACROSS)
    draws = uniform_rows(batch.seeds, 1 + query, signs.new_empty(rows, channels, height // side + 2, width // side + 2))
    down = (torch.arange(height, device=signs.device) + query % side) // side
    across = (torch.arange(width, device=signs.device) + query // side % side) // side
    # Below 1 a square is drawn anew, with either sign as likely.
    draws = (draws / per_row(shares, draws))[:, :, down][:, :, :, across]
    return signs.where(draws >= 1, (draws < 0.5) * 2.0 - 1)


def _next_shares(shares: Tensor, is_answered: Tensor, query: int) -> Tensor:
    if query == 0:
        # The first query has nothing before it to be too like.
        return shares
    down, up = STEP_DOWN, STEP_UP
    if query <= BISECTIONS:
        down = up = -math.log(LEAST_SHARE) / 2 ** (query + 1)
    return (shares * torch.where(is_answered, math.exp(-down), math.exp(up))).clamp_(LEAST_SHARE, 1)
