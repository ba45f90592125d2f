"""AutoAttack (Croce and Hein 2020) and its parts, through the reference implementation."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import pyautoattack
import torch

from harness.attacks.api import ScoreAttack
from harness.attacks.base import Proposal, Targets, Traits
from harness.attacks.gradients import GradientAttack, WatchedModel, margin_loss
from harness.attacks.square import AnyShapeSquare
from harness.budgets import NORM_NAMES, Norm
from harness.fields import Count
from harness.models.classifier import Classifier
from harness.models.goals import goal_classes

NORMS: tuple[Norm, ...] = ("linf", "l2", "l1")
# The DLR loss is scaled by the third logit, and its targeted form by the fourth too.
DLR_CLASSES, TARGETED_DLR_CLASSES = 3, 4

# Its warnings repeat per block. The masking checks cover the same ground once, beside the results.
logging.getLogger("auto-attack").setLevel(logging.ERROR)


class _Reference(GradientAttack):
    norms = NORMS
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        return Traits(norm=self.norm, access="gradients", wrapped=True)

    def propose(self, model: Classifier, targets: Targets, budgets: Sequence[float]) -> Iterator[Proposal]:
        classes = model.logits(targets.inputs[:1]).shape[1]
        for budget in budgets:
            # APGD averages gradients over the draws itself.
            counted = replace(model, draws=1, queries=0)
            watched = WatchedModel(counted, targets.goals)
            suite = pyautoattack.AutoAttack(
                watched, norm=NORM_NAMES[self.norm], eps=budget, seed=int(targets.seeds[0]) % 2**31, device=model.device
            )
            suite.square = AnyShapeSquare(
                watched, suite.norm, eps=budget, seed=suite.seed, resc_schedule=False, device=model.device
            )
            suite.apgd.eot_iter = suite.apgd_targeted.eot_iter = model.draws
            for part in (suite.apgd_targeted, suite.fab):
                part.n_target_classes = min(part.n_target_classes, classes - 1)
            if classes < DLR_CLASSES:
                suite.apgd.dlr_loss = margin_loss
            if classes < TARGETED_DLR_CLASSES:
                suite.apgd_targeted.dlr_loss_targeted = partial(_lead_of_target, suite.apgd_targeted)
            self._configure(suite)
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

    def _configure(self, suite: Any) -> None:
        """Turn the standard suite into this attack."""


def _lead_of_target(apgd: Any, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return (logits.gather(1, apgd.y_target[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


class AutoAttack(_Reference):
    """`standard` is APGD-CE, targeted APGD, targeted FAB and Square. `rand` is for random models."""

    kind = "autoattack"
    variant: Literal["standard", "rand"] = "standard"
    eot: Count = 20

    @property
    def _classes_needed(self) -> int:
        return DLR_CLASSES if self.variant == "rand" else TARGETED_DLR_CLASSES

    def _configure(self, suite: Any) -> None:
        if self.variant == "rand":
            suite.version, suite.attacks_to_run, suite.apgd.n_restarts = "rand", ["apgd-ce", "apgd-dlr"], 1
        else:
            suite.apgd.eot_iter = suite.apgd_targeted.eot_iter = 1


class _Part(_Reference):
    part: ClassVar[str]
    steps: Count = 100

    def _configure(self, suite: Any) -> None:
        suite.attacks_to_run = [self.part]
        suite.apgd.n_iter = suite.apgd_targeted.n_iter = suite.fab.n_iter = self.steps
        suite.apgd.n_iter_orig = suite.apgd_targeted.n_iter_orig = self.steps


class ApgdCrossEntropy(_Part):
    kind, part = "apgd_ce", "apgd-ce"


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
        return Traits(norm=self.norm, access="scores", targeted=self.targeted, wrapped=True)

    def propose(self, model: Classifier, targets: Targets, budgets: Sequence[float]) -> Iterator[Proposal]:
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
