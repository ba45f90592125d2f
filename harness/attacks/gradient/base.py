"""The settings that all gradient attacks share."""

from dataclasses import replace

from harness.core.fields import Rounds
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.traits import ENOUGH_DRAWS


class GradientAttack(Attack):
    """A gradient attack's settings adapt the gradient to a defence, and change nothing on a model without one.

    Athalye, Carlini and Wagner 2018, "Obfuscated Gradients Give a False Sense of Security: Circumventing Defenses to
    Adversarial Examples", https://arxiv.org/abs/1802.00420

    Args:
        bpda: Pass gradients through a step of a defence that has none, such as rounding, as if that step were the
            identity (BPDA).
        eot: How many draws of a random model each gradient averages (EOT).
    """

    bpda: bool = True
    eot: Rounds = 10

    @property
    def naive(self) -> bool:
        return not self.bpda or self.eot < ENOUGH_DRAWS

    def view(self, model: Classifier) -> Classifier:
        return replace(model, bpda=self.bpda, draws=self.eot if model.random else 1)
