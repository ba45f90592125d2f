"""Any Foolbox attack, by name."""

import inspect
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import eagerpy
import numpy as np
import torch
from pydantic import JsonValue, model_validator
from torch import Tensor

from harness.attacks.base import Attack, Proposal, Targets, Traits
from harness.attacks.gradients import unusable
from harness.attacks.starts import blend_towards_originals, find_starts
from harness.budgets import UNBUDGETED, Norm
from harness.data.dataset import Shape
from harness.errors import HarnessError, first_line, suggest
from harness.models.classifier import Classifier

# Foolbox imports GitPython for its model zoo, which otherwise raises when there is no git program.
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")

import foolbox
from foolbox import attacks
from foolbox.attacks.base import FixedEpsilonAttack, MinimizationAttack
from foolbox.attacks.brendel_bethge import BrendelBethgeAttack
from foolbox.attacks.deepfool import DeepFoolAttack
from foolbox.attacks.fast_minimum_norm import FMNAttackLp
from foolbox.attacks.gradient_descent_base import BaseGradientDescent

NORMS: dict[float, Norm] = {0: "l0", 1: "l1", 2: "l2", float("inf"): "linf"}
NEED_STARTS = (
    attacks.BoundaryAttack,
    attacks.HopSkipJumpAttack,
    attacks.PointwiseAttack,
    BrendelBethgeAttack,
)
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


class Foolbox(Attack):
    """`options` go to the attack's constructor. `norm` is for attacks that have none of their own."""

    kind = "foolbox"
    version = f"1+foolbox{foolbox.__version__}"
    name: str
    norm: Norm | None = None
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)

    @model_validator(mode="after")
    def _builds(self) -> Self:
        if self.norm not in (None, self.traits.norm):
            raise HarnessError(f"{self.name} works in the {self.traits.norm} norm. Leave attack.norm out.")
        return self

    @property
    def label(self) -> str:
        return f"foolbox.{self.name}"

    @property
    def traits(self) -> Traits:
        attack = self._build()
        needs_gradients = isinstance(attack, GRADIENT_ATTACKS)
        return Traits(
            norm=self._norm_of(attack),
            access="gradients" if needs_gradients else "scores" if self.name == "GenAttack" else "labels",
            deterministic=isinstance(attack, DETERMINISTIC_GRADIENT_ATTACKS)
            and not getattr(attack, "random_start", False),
            minimises=not isinstance(attack, FixedEpsilonAttack),
            wrapped=True,
        )

    def checked_budget(self, budget: float, shape: Shape) -> float:
        if budget == UNBUDGETED and not self.traits.minimises:
            raise HarnessError(f"{self.name} needs a budget. Set attack.eps to a number.")
        return super().checked_budget(budget, shape)

    def propose(self, model: Classifier, targets: Targets, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            # Seeded anew, so that a budget's result does not depend on which others run with it.
            with _seeded(int(targets.seeds[0]) % 2**32, model.device):
                try:
                    proposal = self._run(model, targets, budget)
                except (ValueError, TypeError, AssertionError, NotImplementedError) as error:
                    raise HarnessError(
                        f"Foolbox's {self.name} failed ({first_line(error)}). Check attack.options."
                    ) from error
            yield proposal

    def _run(self, model: Classifier, targets: Targets, budget: float) -> Proposal:
        attack = self._build()
        best = targets.inputs.clone()
        runnable = torch.ones_like(targets.labels, dtype=torch.bool)
        arguments: dict[str, Any] = {}
        if isinstance(attack, NEED_STARTS):
            # Foolbox's own search gives up on the whole batch when one sample has no start.
            starts = blend_towards_originals(model, targets, find_starts(model, targets))
            runnable = starts.found
            arguments["starting_points"] = eagerpy.astensor(starts.inputs[runnable])
        if not runnable.any():
            return Proposal(best, 0, inconclusive=True)

        inputs, labels = targets.inputs[runnable], targets.labels[runnable]
        watched = _WatchedModel(model, len(inputs))
        criterion: Any = foolbox.criteria.Misclassification(labels)
        if isinstance(attack, attacks.GenAttack):
            criterion = foolbox.criteria.TargetedMisclassification(model.logits(inputs).topk(2).indices[:, 1])
        if isinstance(attack, attacks.DatasetAttack):
            attack.feed(watched, targets.pool)
        queries_before = model.queries
        if isinstance(attack, FixedEpsilonAttack):
            found = attack.run(watched, inputs, criterion, epsilon=budget)
            found = attack.distance.clip_perturbation(inputs, found, budget)
        elif isinstance(attack, MinimizationAttack):
            found = attack.run(watched, inputs, criterion, **arguments)
        else:
            found = attack.run(watched, inputs, criterion)
        best[runnable] = found.detach().clamp(0, 1)
        inconclusive = ~runnable
        inconclusive[runnable] = watched.never_had_a_gradient() | isinstance(attack, NEED_STARTS)
        return Proposal(best, (model.queries - queries_before) // len(inputs), inconclusive)

    def _build(self) -> Any:
        catalogue = {
            name: member
            for name, member in inspect.getmembers(attacks, inspect.isclass)
            if not inspect.isabstract(member)
        }
        if self.name not in catalogue:
            raise HarnessError(f"Foolbox has no attack {self.name}. {suggest(self.name, catalogue)}")
        if self.name == "BinarizationRefinementAttack":
            raise HarnessError(f"{self.name} only refines another attack's result. Choose that attack instead.")
        accepted = inspect.signature(catalogue[self.name]).parameters
        if unknown := sorted(self.options.keys() - accepted.keys()):
            raise HarnessError(f"{self.name} has no option {unknown[0]}. {suggest(unknown[0], accepted)}")
        options: dict[str, Any] = dict(self.options)
        for option, value in options.items():
            _check_option(option, value, accepted[option].annotation)
        if "distance" in accepted:
            options["distance"] = getattr(foolbox.distances, self.norm or "l2")
        try:
            return catalogue[self.name](**options)
        except ImportError as error:
            raise HarnessError(f"{self.name} needs {error.name}. Run: pip install {error.name}") from error
        except (TypeError, ValueError, AssertionError) as error:
            raise HarnessError(
                f"{self.name} cannot be set up ({first_line(error)}). Set options as attack.options.KEY=VALUE."
            ) from error

    def _norm_of(self, attack: Any) -> Norm:
        try:
            return NORMS[attack.distance.p]
        except (AttributeError, ValueError):
            return self.norm or "l2"


def _check_option(option: str, value: object, expected: object) -> None:
    """Foolbox takes any value, and with `steps=-1` would report a model as perfectly robust."""
    if expected is int and (type(value) is not int or value < 0):
        raise HarnessError(f"attack.options.{option}={value} is not valid: it should be a count from 0 up.")
    if expected in (float, bool) and type(value) not in (expected, int):
        kind = "a number" if expected is float else "true or false"
        raise HarnessError(f"attack.options.{option}={value} is not valid: it should be {kind}.")


class _WatchedModel(foolbox.Model):
    """A classifier as Foolbox sees it. Notes which rows ever got a usable gradient."""

    data_format = "channels_first"

    def __init__(self, model: Classifier, rows: int) -> None:
        self._model = model
        self._rows = rows
        self._blind: Tensor | None = None

    @property
    def bounds(self) -> foolbox.types.Bounds:
        return foolbox.types.Bounds(0, 1)

    def __call__(self, inputs: Any) -> Any:
        wrapped, restore_type = eagerpy.astensor_(inputs)
        if wrapped.raw.requires_grad and len(wrapped) == self._rows:
            wrapped.raw.register_hook(self._note)
        return restore_type(eagerpy.astensor(self._model(wrapped.raw)))

    def never_had_a_gradient(self) -> Tensor:
        return torch.tensor(False, device=self._model.device) if self._blind is None else self._blind

    def _note(self, gradient: Tensor) -> None:
        blind = unusable(gradient)
        self._blind = blind if self._blind is None else self._blind & blind


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
