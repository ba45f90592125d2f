"""The fast gradient sign method."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradients import log_odds_loss, unusable
from harness.core.budgets import UNBUDGETED
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, causes_of_one_try
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

STEP_SIZES = 1000


class FGSM(GradientAttack):
    """The fast gradient sign method takes one step of the budget's size along the gradient's sign.

    All budgets share the gradient.

    Goodfellow, Shlens and Szegedy 2015, "Explaining and Harnessing Adversarial Examples",
    https://arxiv.org/abs/1412.6572

    Args:
        eps: The budget in L∞. `inf` tries 1,000 step sizes up to 1, and succeeds if any does. Default: the dataset's.
    """

    kind = "fgsm"
    searches_budgets = True
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        method = Method(scale_free=True, draws=self.eot, naive=self.naive)
        return Traits(
            norm="linf",
            access="gradients",
            targeted=self.targeted,
            deterministic=True,
            runs_to_the_end=True,
            method=method,
        )

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        gradient = model.gradient(batch.inputs, batch.goal, log_odds_loss)
        blind = unusable(gradient)
        direction = gradient.nan_to_num(0, 0, 0).sign()
        for budget in budgets:
            if budget == UNBUDGETED:
                best, queries = _smallest_step(model, batch, direction)
                yield Proposal(best, queries, no_gradient=blind)
            else:
                moved = batch.bounds.clip_(batch.inputs.add(direction, alpha=budget))
                yield Proposal(moved, 1, no_gradient=blind, causes=causes_of_one_try(moved, batch.inputs))


def _smallest_step(model: Classifier, batch: AttackBatch, direction: Tensor) -> tuple[Tensor, Tensor]:
    # Bisection would not do: a sample may be fooled by a middling step and not by a larger one.
    best = batch.inputs.clone()
    queries = batch.filled(1)
    active = ActiveRows(direction.flatten(1).any(1))
    for step in range(1, STEP_SIZES + 1):
        if not active:
            break
        rows = active.indices
        size = step / STEP_SIZES * batch.bounds.width
        candidates = batch.bounds.clip_(batch.inputs[rows].add_(direction[rows], alpha=size))
        fooled = batch.goal[rows].reached(model.logits(candidates))
        queries[rows] += 1
        best[active.drop(fooled)] = candidates[fooled]
        batch.report(active.progress(step / STEP_SIZES))
    return best, queries
