"""AutoAttack and its parts, through the reference implementation."""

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

from harness.attacks.gradient.base import GradientAttack
from harness.attacks.wrappers.watched import WatchedModel
from harness.core.budgets import NORM_NAMES, Norm
from harness.core.fields import Rounds, Steps
from harness.domains.image.attacks.square_reference import AnyShapeSquare
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.goal import Misclassify
from harness.protocol.traits import Method, Traits

NORMS: tuple[Norm, ...] = ("linf", "l2", "l1")
# The DLR loss is scaled by the third logit, and its targeted form by the fourth too.
DLR_CLASSES = 3
TARGETED_DLR_CLASSES = 4
# On a random model, the results of several runs are compared on this many draws.
SELECTION_DRAWS = 100

# Its warnings repeat per block. The masking checks cover the same ground once, beside the results.
logging.getLogger("auto-attack").setLevel(logging.ERROR)


class _Reference(GradientAttack):
    """Runs the reference's standard suite, as `_configure` changes it."""

    library = "pyautoattack"
    scale_free: ClassVar[bool] = True
    is_standard: ClassVar[bool] = False
    deterministic: ClassVar[bool] = False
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
        return Traits(
            norm=self.norm,
            access="gradients",
            deterministic=self.deterministic,
            wrapped=True,
            method=method,
        )

    @property
    def knows_only_classes(self) -> bool:
        return True

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        classes = model.logits(batch.inputs[:1]).shape[1]
        averaged = model.random and self._averages
        for budget in budgets:
            counted = replace(model, draws=model.draws if averaged else 1, queries=0)
            watched = WatchedModel(counted, batch.goal)
            suite = self._suite(watched, budget, classes, int(batch.seeds[0]) % 2**31, model.device)
            if averaged:
                found = _most_fooling(suite, counted, batch)
            else:
                found, _ = suite.run_standard_evaluation(batch.inputs, batch.labels, batch_size=len(batch))
            # Square needs no gradient, so where it ran a row was tested all the same.
            blind = watched.never_had_a_gradient() & ("square" not in suite.attacks_to_run)
            yield Proposal(batch.bounds.clip(found.detach()), counted.queries // len(batch), no_gradient=blind)

    def notes(self, outputs: int) -> tuple[str, ...]:
        if outputs >= self._classes_needed:
            return ()
        return (f"The DLR loss needs more than {outputs} classes, so the margin between logits replaces it.",)

    @property
    def _classes_needed(self) -> int:
        """Return how many classes the model needs for the attack's loss to be defined."""
        return 0

    @property
    def _averages(self) -> bool:
        """Return whether the attack consists of APGD alone, which can average the draws of a random model."""
        return True

    def _suite(self, model: WatchedModel, budget: float, classes: int, seed: int, device: torch.device) -> Any:
        suite = pyautoattack.AutoAttack(model, norm=NORM_NAMES[self.norm], eps=budget, seed=seed, device=device)
        suite.square = AnyShapeSquare(model, suite.norm, eps=budget, seed=seed, resc_schedule=False, device=device)
        for part in (suite.apgd_targeted, suite.fab):
            part.n_target_classes = min(part.n_target_classes, classes - 1)
        if classes < DLR_CLASSES:
            suite.apgd.dlr_loss = lambda logits, labels: Misclassify(labels).margin(logits)
        if classes < TARGETED_DLR_CLASSES:
            suite.apgd_targeted.dlr_loss_targeted = partial(_lead_of_target, suite.apgd_targeted)
        self._configure(suite)
        return suite

    def _configure(self, suite: Any) -> None:
        """Turn the standard suite into this attack."""


def _lead_of_target(apgd: Any, logits: Tensor, labels: Tensor) -> Tensor:
    return Misclassify(labels).via(apgd.y_target).margin(logits)


@torch.no_grad()
def _most_fooling(suite: Any, model: Classifier, batch: AttackBatch) -> Tensor:
    """Return the highest-loss point of the run of APGD that fools most draws of a random model.

    The reference drops a row at the first draw that it fools, and such luck does not survive verification.
    """
    best = batch.inputs.clone()
    most_fooled = batch.filled(-1)
    for apgd in _runs_of_apgd(suite, batch):
        apgd.init_hyperparam(batch.inputs)
        if apgd.use_largereps:
            # In L1, the reference descends from three times the budget.
            stage = math.ceil(0.3 * apgd.n_iter_orig)
            budgets = [multiple * apgd.eps_orig for multiple in (3, 2, 1)]
            steps = [stage, stage, apgd.n_iter_orig - 2 * stage]
            found = apgd.decr_eps_pgd(batch.inputs, batch.labels, budgets, steps)[0]
        else:
            found = apgd.attack_single_run(batch.inputs, batch.labels)[0]
        fooled = torch.stack([batch.goal.reached(model.logits(found)) for _ in range(SELECTION_DRAWS)]).sum(0)
        better = fooled > most_fooled
        best[better] = found[better]
        most_fooled[better] = fooled[better]
    return best


def _runs_of_apgd(suite: Any, batch: AttackBatch) -> Iterator[Any]:
    """Yield the suite's APGD, set up for each loss, restart and target class in turn."""
    for part in suite.attacks_to_run:
        if part == "apgd-t":
            others = suite.model(batch.inputs).scatter(1, batch.labels[:, None], -torch.inf)
            likeliest = others.argsort(1, descending=True)
            for rank in range(suite.apgd_targeted.n_target_classes):
                suite.apgd_targeted.y_target = likeliest[:, rank]
                yield suite.apgd_targeted
        else:
            suite.apgd.loss = part.removeprefix("apgd-")
            for _ in range(suite.apgd.n_restarts):
                yield suite.apgd


class AutoAttack(_Reference):
    """AutoAttack is the ensemble that leaderboards accept. It and its parts run the reference implementation, from the
    package `pyautoattack`.

    Croce and Hein 2020, "Reliable evaluation of adversarial robustness with an ensemble of diverse parameter-free
    attacks", https://arxiv.org/abs/2003.01690

    Args:
        variant: `standard` runs APGD-CE, targeted APGD, targeted FAB and Square. `rand` is for random models, and is
            the only one that uses `eot`.
    """

    kind = "autoattack"
    later_revisions: ClassVar = {"variant": {"rand": 2}}
    is_standard = True
    variant: Literal["standard", "rand"] = "standard"
    eot: Rounds = 20

    @property
    def _classes_needed(self) -> int:
        return DLR_CLASSES if self.variant == "rand" else TARGETED_DLR_CLASSES

    @property
    def _averages(self) -> bool:
        return self.variant == "rand"

    def _configure(self, suite: Any) -> None:
        if self.variant == "rand":
            suite.version = "rand"
            suite.attacks_to_run = ["apgd-ce", "apgd-dlr"]
            suite.apgd.n_restarts = 1


class _Part(_Reference):
    """One attack of the suite, under the name that the reference gives it in `part`.

    Args:
        steps: How many steps each run takes.
    """

    part: ClassVar[str]
    steps: Steps = 100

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
    """APGD is PGD that adapts its own step size. This part of AutoAttack climbs the cross-entropy.

    Croce and Hein 2020, "Reliable evaluation of adversarial robustness with an ensemble of diverse parameter-free
    attacks", https://arxiv.org/abs/2003.01690
    """

    kind = "apgd_ce"
    revision = 2
    part = "apgd-ce"
    scale_free = False


class ApgdRatio(_Part):
    """This part of AutoAttack is APGD on the difference of logits ratio (DLR), which does not depend on the scale of
    the logits.

    Croce and Hein 2020, "Reliable evaluation of adversarial robustness with an ensemble of diverse parameter-free
    attacks", https://arxiv.org/abs/2003.01690
    """

    kind = "apgd_dlr"
    revision = 2
    part = "apgd-dlr"

    @property
    def _classes_needed(self) -> int:
        return DLR_CLASSES


class ApgdEachClass(_Part):
    """This part of AutoAttack is APGD that aims at the nine likeliest other classes in turn. Any misclassification
    counts.

    Croce and Hein 2020, "Reliable evaluation of adversarial robustness with an ensemble of diverse parameter-free
    attacks", https://arxiv.org/abs/2003.01690
    """

    kind = "apgd_t"
    revision = 2
    part = "apgd-t"

    @property
    def _classes_needed(self) -> int:
        return TARGETED_DLR_CLASSES


class FabEachClass(_Part):
    """This part of AutoAttack projects onto the linearised boundary to each of the nine likeliest other classes. It
    averages no draws of a random model.

    Croce and Hein 2020, "Minimally distorted Adversarial Examples with a Fast Adaptive Boundary Attack",
    https://arxiv.org/abs/1907.02044
    """

    kind = "fab_t"
    revision = 2
    part = "fab-t"
    # Its one run starts from the clean sample.
    deterministic = True
