"""Any Foolbox attack, by name. `foolbox_object` takes one that was made in Python."""

import inspect
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import eagerpy
import numpy as np
import torch
from pydantic import JsonValue, model_validator
from torch import Tensor

from harness.attacks.black_box.starts import blend_towards_originals, find_starts
from harness.attacks.gradient.base import GradientAttack
from harness.attacks.wrappers.watched import WatchedForChanges, WatchedModel
from harness.core.behaviour import Access
from harness.core.budgets import UNBUDGETED, Norm
from harness.core.dataset import Shape
from harness.core.errors import HarnessError, Incompatible, first_line, suggest
from harness.core.fields import MAX_STEPS
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.distances import per_row
from harness.protocol.threat import ContinuousThreat, Threat
from harness.protocol.traits import Method, Traits

# Foolbox imports GitPython for its model zoo, which otherwise raises when there is no git program.
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")

import foolbox
from foolbox import attacks
from foolbox.attacks.base import FixedEpsilonAttack
from foolbox.attacks.brendel_bethge import BrendelBethgeAttack
from foolbox.attacks.deepfool import DeepFoolAttack
from foolbox.attacks.fast_minimum_norm import FMNAttackLp
from foolbox.attacks.gradient_descent_base import BaseGradientDescent

NORMS: dict[float, Norm] = {0: "l0", 1: "l1", 2: "l2", float("inf"): "linf"}
NEED_STARTS = (attacks.BoundaryAttack, attacks.HopSkipJumpAttack, attacks.PointwiseAttack, BrendelBethgeAttack)
FIND_THEIR_OWN_STARTS = (attacks.DatasetAttack, attacks.LinearSearchBlendedUniformNoiseAttack)
# These return all zeros for a row on which they found nothing.
ZERO_WITHOUT_A_FIND = (attacks.L2CarliniWagnerAttack, attacks.EADAttack)
DETERMINISTIC_GRADIENT_ATTACKS = (
    BaseGradientDescent,
    DeepFoolAttack,
    FMNAttackLp,
    attacks.DDNAttack,
    attacks.EADAttack,
    attacks.L2CarliniWagnerAttack,
    attacks.NewtonFoolAttack,
)
GRADIENT_ATTACKS = (*DETERMINISTIC_GRADIENT_ATTACKS, BrendelBethgeAttack, attacks.VirtualAdversarialAttack)
ONE_STEP_ATTACKS = (attacks.L1FastGradientAttack, attacks.L2FastGradientAttack, attacks.LinfFastGradientAttack)
REFUSED = {
    "BinarizationRefinementAttack": "only refines another attack's result. Choose that attack instead.",
    "SpatialAttack": "rotates and shifts its inputs, which no budget in a norm describes. Use attack=spatial.",
}
# These try inputs far from the original, and none nearer.
IGNORE_THE_BUDGET = (attacks.DatasetAttack, attacks.InversionAttack)
# See `Attack.later_revisions`.
LATER_REVISIONS = {
    "name": {
        "DDNAttack": 2,
        "DatasetAttack": 2,
        "EADAttack": 2,
        "L0BrendelBethgeAttack": 2,
        "L0FMNAttack": 2,
        "L1BrendelBethgeAttack": 2,
        "L1FMNAttack": 2,
        "L2BrendelBethgeAttack": 2,
        "L2CarliniWagnerAttack": 2,
        "L2DeepFoolAttack": 2,
        "L2FMNAttack": 2,
        "LInfFMNAttack": 2,
        "LinearSearchBlendedUniformNoiseAttack": 2,
        "LinfDeepFoolAttack": 2,
        "LinfinityBrendelBethgeAttack": 2,
        "NewtonFoolAttack": 2,
        "SpatialAttack": 2,
    }
}


class FoolboxAttack(GradientAttack):
    """A subclass builds the attack of Foolbox that this runs."""

    library = "foolbox"

    @abstractmethod
    def _build(self) -> Any: ...

    @property
    def traits(self) -> Traits:
        attack = self._build()
        access = self._access(attack)
        needs_gradients = access == "gradients"
        try:
            norm = NORMS[attack.distance.p]
        except (AttributeError, ValueError):
            norm = getattr(self, "norm", None) or "l2"
        return Traits(
            norm=norm,
            access=access,
            targeted=getattr(self, "targeted", False),
            deterministic=isinstance(attack, DETERMINISTIC_GRADIENT_ATTACKS)
            and not getattr(attack, "random_start", False),
            minimises=not isinstance(attack, FixedEpsilonAttack),
            wrapped=True,
            needs_pool=isinstance(attack, (*NEED_STARTS, attacks.DatasetAttack)),
            method=Method(
                iterative=needs_gradients and not isinstance(attack, ONE_STEP_ATTACKS),
                scale_free=isinstance(attack, DeepFoolAttack) and attack.loss == "logits",
                draws=self.eot if needs_gradients else 1,
                naive=self.naive,
                counts_queries=False,
                starts_adversarial=isinstance(attack, NEED_STARTS),
            ),
        )

    @property
    def knows_only_classes(self) -> bool:
        return True

    def _access(self, attack: Any) -> Access:
        if isinstance(attack, GRADIENT_ATTACKS):
            return "gradients"
        return "scores" if isinstance(attack, attacks.GenAttack) else "labels"

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            try:
                proposal = self._run(model, batch, budget)
            except (ValueError, TypeError, AssertionError, NotImplementedError) as error:
                if model.random and self.traits.method.starts_adversarial:
                    raise Incompatible(
                        f"{self.label} stops when a misclassified start is classified correctly on another try, as "
                        "happens on a random model. Use attack=pgd, or hop_skip_jump for a black box."
                    ) from error
                raise HarnessError(
                    f"{self.label} failed in Foolbox ({first_line(error)}). Check its settings."
                ) from error
            yield proposal

    def _run(self, model: Classifier, batch: AttackBatch, budget: float) -> Proposal:
        attack = self._build()
        best = batch.inputs.clone()
        runnable = batch.filled(True)
        arguments: dict[str, Any] = {}
        if isinstance(attack, NEED_STARTS):
            # Foolbox's own search gives up on the whole batch when one sample has no start.
            starts = blend_towards_originals(model, batch, find_starts(model, batch))
            runnable = starts.found
            arguments["starting_points"] = eagerpy.astensor(starts.inputs[runnable])
        if not runnable.any():
            return Proposal(best, 0, no_start=True)

        inputs = batch.inputs[runnable]
        goal = batch.goal[runnable]
        watched = WatchedForChanges(model, goal, inputs)
        wrapped = _FoolboxModel(watched, batch.continuous_threat)
        criterion: Any = foolbox.criteria.Misclassification(goal.classes)
        if self.traits.targeted:
            criterion = foolbox.criteria.TargetedMisclassification(goal.classes)
        elif isinstance(attack, attacks.GenAttack):
            criterion = foolbox.criteria.TargetedMisclassification(model.logits(inputs).topk(2).indices[:, 1])
        if isinstance(attack, attacks.DatasetAttack):
            # It picks among as many samples as there are rows, and the pool may hold fewer.
            attack.feed(wrapped, batch.pool[torch.arange(len(inputs)) % len(batch.pool)])
        queries_before = model.queries
        try:
            found = batch.bounds.clip(_found(attack, wrapped, inputs, criterion, budget, arguments))
        except RuntimeError as error:
            # VirtualAdversarialAttack gives up on every row when one has no gradient.
            if "Gradient vanished" not in str(error):
                raise
            return Proposal(best, 0, no_gradient=True)
        queries = (model.queries - queries_before) // len(inputs)
        if isinstance(attack, ZERO_WITHOUT_A_FIND):
            found = found.where(per_row(watched.ever_fooled | found.flatten(1).any(1), found), inputs)
        best[runnable] = found

        no_start = ~runnable
        no_gradient = torch.zeros_like(runnable)
        claimed = torch.zeros_like(runnable)
        no_gradient[runnable] = watched.never_had_a_gradient()
        if isinstance(attack, FIND_THEIR_OWN_STARTS):
            no_start = ~batch.goal.reached(model.logits(best))
        if isinstance(attack, NEED_STARTS):
            claimed = runnable
        elif self.traits.minimises and self.traits.access == "gradients":
            # It ends at the decision boundary, where the vote of a random model can go either way.
            claimed[runnable] = watched.ever_fooled
        causes = np.zeros(len(batch), np.int8)
        causes[runnable.cpu().numpy()] = watched.causes(found)
        return Proposal(best, queries, no_gradient=no_gradient, no_start=no_start, claimed=claimed, causes=causes)


def _found(attack: Any, model: Any, inputs: Tensor, criterion: Any, budget: float, arguments: dict[str, Any]) -> Tensor:
    if isinstance(attack, FixedEpsilonAttack):
        found = attack.run(model, inputs, criterion, epsilon=budget)
        found = attack.distance.clip_perturbation(inputs, found, budget)
    else:
        found = attack.run(model, inputs, criterion, **arguments)
    return found.detach()


class Foolbox(FoolboxAttack):
    """Runs any attack of Foolbox, whose own documentation names the paper of each.

    Rauber, Brendel and Bethge 2017, "Foolbox: A Python toolbox to benchmark the robustness of machine learning models",
    https://arxiv.org/abs/1707.04131

    Args:
        name: A class of `foolbox.attacks`, such as `LinfPGD` or `DDNAttack`.
        norm: The threat, for an attack that has no norm of its own. Default: `l2`.
        options: The arguments of the attack's constructor, as in `attack.options.steps=20`.
    """

    kind = "foolbox"
    later_revisions = LATER_REVISIONS
    name: str
    norm: Norm | None = None
    targeted: bool = False
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)

    @model_validator(mode="after")
    def _builds(self) -> Self:
        if self.norm not in (None, self.traits.norm):
            raise Incompatible(f"{self.name} works in the {self.traits.norm} norm. Leave attack.norm out.")
        return self

    @property
    def label(self) -> str:
        return f"foolbox.{self.name}"

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        if 0 < budget < UNBUDGETED and isinstance(self._build(), IGNORE_THE_BUDGET):
            raise Incompatible(
                f"{self.name} replaces the whole sample and tries nothing within a budget, so any model would look "
                "robust. Set attack.eps=inf, or choose another attack."
            )
        return super().checked_budget(budget, threat, shape)

    def _build(self) -> Any:
        catalogue = {
            name: member
            for name, member in inspect.getmembers(attacks, inspect.isclass)
            if not inspect.isabstract(member)
        }
        if self.name not in catalogue:
            raise HarnessError(f"Foolbox has no attack {self.name}. {suggest(self.name, catalogue)}")
        require_supported(catalogue[self.name])
        return constructed(catalogue[self.name], self.name, self.options, self.norm)


def require_supported(attack_class: type) -> None:
    for name, reason in REFUSED.items():
        if issubclass(attack_class, getattr(attacks, name)):
            raise HarnessError(f"{name} {reason}")


def constructed(attack_class: type, name: str, options: Mapping[str, Any], norm: Norm | None) -> Any:
    """Return an instance of a Foolbox attack, with checked options. `norm` serves one that takes a distance."""
    accepted = inspect.signature(attack_class).parameters
    unknown = sorted(options.keys() - accepted.keys())
    if unknown:
        raise HarnessError(f"{name} has no option {unknown[0]}. {suggest(unknown[0], accepted)}")
    for option, value in options.items():
        check_option(option, value, accepted[option].annotation)
    arguments = dict(options)
    if "distance" in accepted and not isinstance(options.get("distance"), foolbox.distances.Distance):
        arguments["distance"] = distance_in(norm)
    try:
        return attack_class(**arguments)
    except ImportError as error:
        raise HarnessError(f"{name} needs {error.name}. Run: pip install {error.name}") from error
    except (TypeError, ValueError, AssertionError) as error:
        raise HarnessError(
            f"{name} cannot be set up ({first_line(error)}). Set options as attack.options.KEY=VALUE."
        ) from error


def distance_in(norm: Norm | None) -> Any:
    return getattr(foolbox.distances, norm or "l2")


def check_option(option: str, value: object, expected: object) -> None:
    """Foolbox takes any value, and with `steps=-1` would report a model as perfectly robust."""
    if expected is int and (type(value) is not int or value < 0):
        raise HarnessError(f"attack.options.{option}={value} is not valid: it should be a count from 0 up.")
    if expected is not float and type(value) is int and value > MAX_STEPS:
        raise HarnessError(f"attack.options.{option}={value} is not valid: the limit is {MAX_STEPS:,}.")
    if expected in (float, bool) and type(value) not in (expected, int):
        kind = "a number" if expected is float else "true or false"
        raise HarnessError(f"attack.options.{option}={value} is not valid: it should be {kind}.")


class _FoolboxModel(foolbox.Model):
    def __init__(self, model: WatchedModel, threat: ContinuousThreat) -> None:
        self._model = model
        self._bounds = foolbox.types.Bounds(threat.bounds.low, threat.bounds.high)
        if threat.channels_first:
            self.data_format = "channels_first"

    @property
    def bounds(self) -> foolbox.types.Bounds:
        return self._bounds

    def __call__(self, inputs: Any) -> Any:
        wrapped, restore_type = eagerpy.astensor_(inputs)
        return restore_type(eagerpy.astensor(self._model(wrapped.raw)))
