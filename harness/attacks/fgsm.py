"""The fast gradient sign method (Goodfellow et al. 2015)."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.base import AttackBatch, Proposal, Traits
from harness.attacks.gradients import GradientAttack, log_odds_loss, unusable
from harness.attacks.method import Method
from harness.core.budgets import UNBUDGETED
from harness.models.classifier import Classifier

STEP_SIZES = 1000


class FGSM(GradientAttack):
    """One step of the budget's size along the gradient's sign. All budgets share the gradient.

    Without a budget it tries 1,000 step sizes from 0.001 to 1, and succeeds if any does.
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

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        gradient = model.gradient(targets.inputs, targets.goals, log_odds_loss)
        blind = unusable(gradient)
        direction = gradient.nan_to_num(0, 0, 0).sign()
        for budget in budgets:
            if budget == UNBUDGETED:
                yield Proposal(*_smallest_step(model, targets, direction), no_gradient=blind)
            else:
                yield Proposal(targets.inputs.add(direction, alpha=budget).clamp_(0, 1), 1, no_gradient=blind)


def _smallest_step(model: Classifier, targets: AttackBatch, direction: Tensor) -> tuple[Tensor, Tensor]:
    # No bisection: a sample may be fooled by a middling step and not by a larger one.
    best = targets.inputs.clone()
    queries = torch.ones_like(targets.goals)
    active = direction.flatten(1).any(1).nonzero()[:, 0]
    for step in range(1, STEP_SIZES + 1):
        if not len(active):
            break
        candidates = targets.inputs[active].add_(direction[active], alpha=step / STEP_SIZES).clamp_(0, 1)
        fooled = model.fooled(candidates, targets.goals[active])
        queries[active] += 1
        best[active[fooled]] = candidates[fooled]
        active = active[~fooled]
        targets.report(1 - len(active) / len(targets) * (1 - step / STEP_SIZES))
    return best, queries
