"""Foolbox's minimum-norm gradient attacks, with typed settings and defaults for values that span a range of 1."""

from typing import Any, Self

from pydantic import model_validator

from harness.attacks.wrappers.foolbox import FoolboxAttack, attacks
from harness.core.budgets import Norm
from harness.core.fields import Positive, Rounds, Steps, require_few_steps


class CarliniWagner(FoolboxAttack):
    """The Carlini-Wagner attack minimises the L2 distance plus a weighted margin loss, with Adam. Foolbox runs it.

    Carlini and Wagner 2017, "Towards Evaluating the Robustness of Neural Networks", https://arxiv.org/abs/1608.04644

    Args:
        steps: How many steps each search takes.
        searches: How many weights between distance and loss are tried, each in a search of its own.
        lr: Adam's learning rate.
    """

    kind = "carlini_wagner"
    revision = 2
    targeted: bool = False
    steps: Steps = 200
    searches: Rounds = 6
    lr: Positive = 0.05

    @model_validator(mode="after")
    def _has_few_steps(self) -> Self:
        require_few_steps(self.steps, self.searches, "searches")
        return self

    def _build(self) -> Any:
        return attacks.L2CarliniWagnerAttack(self.searches, self.steps, self.lr, initial_const=0.1)


class DeepFool(FoolboxAttack):
    """DeepFool steps to the nearest decision boundary of the linearised model. Foolbox runs it.

    Moosavi-Dezfooli, Fawzi and Frossard 2016, "DeepFool: a simple and accurate method to fool deep neural networks",
    https://arxiv.org/abs/1511.04599

    Args:
        steps: The most steps that the attack takes.
    """

    kind = "deepfool"
    revision = 2
    norms = ("l2", "linf")
    norm: Norm = "l2"
    steps: Steps = 50

    def _build(self) -> Any:
        return {"l2": attacks.L2DeepFoolAttack, "linf": attacks.LinfDeepFoolAttack}[self.norm](steps=self.steps)


class DDN(FoolboxAttack):
    """Decoupled direction and norm follows the gradient, and shrinks or grows the change according to whether the input
    is adversarial. Foolbox runs it.

    Rony, Hafemann, Oliveira, Ben Ayed, Sabourin and Granger 2019, "Decoupling Direction and Norm for Efficient
    Gradient-Based L2 Adversarial Attacks and Defenses", https://arxiv.org/abs/1811.09600

    Args:
        steps: How many gradient steps the attack takes.
    """

    kind = "ddn"
    revision = 2
    targeted: bool = False
    steps: Steps = 100

    def _build(self) -> Any:
        return attacks.DDNAttack(steps=self.steps)
