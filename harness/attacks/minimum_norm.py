"""Foolbox's minimum-norm gradient attacks, with typed settings and defaults for images in [0, 1]."""

from typing import Any

from harness.attacks.foolbox import FoolboxAttack, attacks
from harness.core.budgets import Norm
from harness.core.fields import Count, Positive


class CarliniWagner(FoolboxAttack):
    kind = "carlini_wagner"
    targeted: bool = False
    steps: Count = 200
    searches: Count = 6
    lr: Positive = 0.05

    def _build(self) -> Any:
        return attacks.L2CarliniWagnerAttack(self.searches, self.steps, self.lr, initial_const=0.1)


class DeepFool(FoolboxAttack):
    kind = "deepfool"
    norms = ("l2", "linf")
    norm: Norm = "l2"
    steps: Count = 50

    def _build(self) -> Any:
        return {"l2": attacks.L2DeepFoolAttack, "linf": attacks.LinfDeepFoolAttack}[self.norm](steps=self.steps)


class DDN(FoolboxAttack):
    """Decoupled direction and norm (Rony et al. 2019), in L2."""

    kind = "ddn"
    targeted: bool = False
    steps: Count = 100

    def _build(self) -> Any:
        return attacks.DDNAttack(steps=self.steps)
