"""AutoAttack (Croce and Hein 2020) and its parts, through the reference implementation."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import pyautoattack
import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import Tensor

from harness.attacks.base import AttackBatch, Proposal, Traits
from harness.attacks.black_box import ScoreAttack
from harness.attacks.gradients import GradientAttack, WatchedModel, margin_loss
from harness.attacks.method import Method
from harness.core.budgets import NORM_NAMES, Norm
from harness.core.fields import Count
from harness.domains.image.attacks.square import AnyShapeSquare
from harness.models.classifier import Classifier
from harness.models.goals import goal_classes

NORMS: tuple[Norm, ...] = ("linf", "l2", "l1")
# The DLR loss is scaled by the third logit, and its targeted form by the fourth too.
DLR_CLASSES, TARGETED_DLR_CLASSES = 3, 4
# On a random model, the results of several runs are compared on this many draws.
SELECTION_DRAWS = 100

# Its warnings repeat per block. The masking checks cover the same ground once, beside the results.
logging.getLogger("auto-attack").setLevel(logging.ERROR)


class _Reference(GradientAttack):
    scale_free: ClassVar[bool] = True
    is_standard: ClassVar[bool] = False
    norms = NORMS
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        draws = self.eot if self._averages else 1
        method = Method(
            iterative=True,
            scale_free=self.scale_free,
            draws=draws,
            naive=self.naive,
            counts_queries=False,
            is_standard=self.is_standard,
        )
        return Traits(norm=self.norm, access="gradients", wrapped=True, method=method)

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        classes = model.logits(targets.inputs[:1]).shape[1]
        averaged = model.random and self._averages
        for budget in budgets:
            counted = replace(model, draws=model.draws if averaged else 1, queries=0)
            watched = WatchedModel(counted, targets.goals)
            suite = self._suite(watched, budget, classes, int(targets.seeds[0]) % 2**31, model.device)
            if averaged:
                found = _most_fooling(suite, counted, targets)
            else:
                found, _ = suite.run_standard_evaluation(targets.inputs, targets.goals, batch_size=len(targets))
            # Square needs no gradient, so where it ran a row was tested all the same.
            blind = watched.never_had_a_gradient() & ("square" not in suite.attacks_to_run)
            yield Proposal(found.detach().clamp(0, 1), counted.queries // len(targets), no_gradient=blind)

    def notes(self, outputs: int) -> tuple[str, ...]:
        note = f"The DLR loss needs more than {outputs} classes, so the margin between logits replaces it."
        return (note,) * (outputs < self._classes_needed)

    @property
    def _classes_needed(self) -> int:
        return {"apgd_dlr": DLR_CLASSES, "apgd_t": TARGETED_DLR_CLASSES}.get(self.kind, 0)

    @property
    def _averages(self) -> bool:
        """Whether it consists of APGD alone, which can average the draws of a random model."""
        return True

    def _suite(self, model: WatchedModel, budget: float, classes: int, seed: int, device: torch.device) -> Any:
        suite = pyautoattack.AutoAttack(model, norm=NORM_NAMES[self.norm], eps=budget, seed=seed, device=device)
        suite.square = AnyShapeSquare(model, suite.norm, eps=budget, seed=seed, resc_schedule=False, device=device)
        for part in (suite.apgd_targeted, suite.fab):
            part.n_target_classes = min(part.n_target_classes, classes - 1)
        if classes < DLR_CLASSES:
            suite.apgd.dlr_loss = margin_loss
        if classes < TARGETED_DLR_CLASSES:
            suite.apgd_targeted.dlr_loss_targeted = partial(_lead_of_target, suite.apgd_targeted)
        self._configure(suite)
        return suite

    def _configure(self, suite: Any) -> None:
        """Turn the standard suite into this attack."""


def _lead_of_target(apgd: Any, logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.gather(1, apgd.y_target[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


@torch.no_grad()
def _most_fooling(suite: Any, model: Classifier, targets: AttackBatch) -> Tensor:
    """For a random model: of the highest-loss points of all the runs of APGD, the one that fools most draws.

    The reference drops a row at the first draw that it fools, and such luck does not survive verification.
    """
    best = targets.inputs.clone()
    most_fooled = torch.full_like(targets.goals, -1)
    for apgd in _runs_of_apgd(suite, targets):
        apgd.init_hyperparam(targets.inputs)
        if apgd.use_largereps:
            # In L1, the reference descends from three times the budget.
            stage = math.ceil(0.3 * apgd.n_iter_orig)
            budgets = [multiple * apgd.eps_orig for multiple in (3, 2, 1)]
            steps = [stage, stage, apgd.n_iter_orig - 2 * stage]
            found = apgd.decr_eps_pgd(targets.inputs, targets.goals, budgets, steps)[0]
        else:
            found = apgd.attack_single_run(targets.inputs, targets.goals)[0]
        fooled = torch.stack([model.fooled(found, targets.goals) for _ in range(SELECTION_DRAWS)]).sum(0)
        better = fooled > most_fooled
        best[better], most_fooled[better] = found[better], fooled[better]
    return best


def _runs_of_apgd(suite: Any, targets: AttackBatch) -> Iterator[Any]:
    """The suite's APGD, set up for each loss, restart and target class in turn."""
    for part in suite.attacks_to_run:
        if part == "apgd-t":
            others = suite.model(targets.inputs).scatter(1, targets.goals[:, None], -torch.inf)
            likeliest = others.argsort(1, descending=True)
            for rank in range(suite.apgd_targeted.n_target_classes):
                suite.apgd_targeted.y_target = likeliest[:, rank]
                yield suite.apgd_targeted
        else:
            suite.apgd.loss = part.removeprefix("apgd-")
            for _ in range(suite.apgd.n_restarts):
                yield suite.apgd


class AutoAttack(_Reference):
    """`standard` is APGD-CE, targeted APGD, targeted FAB and Square. `rand` is for random models."""

    kind = "autoattack"
    is_standard = True
    variant: Literal["standard", "rand"] = "standard"
    eot: Count = 20

    @property
    def _classes_needed(self) -> int:
        return DLR_CLASSES if self.variant == "rand" else TARGETED_DLR_CLASSES

    @property
    def _averages(self) -> bool:
        return self.variant == "rand"

    def _configure(self, suite: Any) -> None:
        if self.variant == "rand":
            suite.version, suite.attacks_to_run, suite.apgd.n_restarts = "rand", ["apgd-ce", "apgd-dlr"], 1


class _Part(_Reference):
    part: ClassVar[str]
    steps: Count = 100

    @property
    def _averages(self) -> bool:
        return self.part.startswith("apgd")

    def _configure(self, suite: Any) -> None:
        suite.attacks_to_run = [self.part]
        suite.fab.n_iter = self.steps
        # APGD works out when to halve its step size as it is built.
        scheduled = APGDAttack(None, n_iter=self.steps, eps=suite.epsilon)
        for apgd in (suite.apgd, suite.apgd_targeted):
            for name in ("n_iter", "n_iter_orig", "n_iter_2", "n_iter_min", "size_decr"):
                setattr(apgd, name, getattr(scheduled, name))
            # Its three stages in L1 need a step each.
            apgd.use_largereps &= self.steps > 2 * math.ceil(0.3 * self.steps)


class ApgdCrossEntropy(_Part):
    kind, part = "apgd_ce", "apgd-ce"
    scale_free = False


class ApgdRatio(_Part):
    kind, part = "apgd_dlr", "apgd-dlr"


class ApgdEachClass(_Part):
    """Aims at the nine likeliest other classes in turn; any misclassification counts."""

    kind, part = "apgd_t", "apgd-t"


class FabEachClass(_Part):
    kind, part = "fab_t", "fab-t"


class Square(ScoreAttack):
    """Random search over square patches (Andriushchenko et al. 2020)."""

    kind = "square"
    norms = NORMS
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        return Traits(
            norm=self.norm,
            access="scores",
            targeted=self.targeted,
            wrapped=True,
            method=Method(query_limit=self.queries),
        )

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            search = AnyShapeSquare(
                model.logits,
                norm=NORM_NAMES[self.norm],
                eps=budget,
                # Its start costs one query.
                n_queries=self.queries - 1,
                targeted=self.targeted,
                device=model.device,
            )
            search.init_hyperparam(targets.inputs)
            queries, found = search.attack_single_run(targets.inputs, goal_classes(targets.goals))
            yield Proposal(found.clamp(0, 1), queries.to(torch.int64))
