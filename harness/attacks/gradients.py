"""What gradient attacks share: their settings, their losses, and the test for a gradient that is of no use."""

from dataclasses import replace

import torch
from torch import Tensor

from harness.attacks.base import Attack
from harness.attacks.method import ENOUGH_DRAWS
from harness.core.fields import Rounds
from harness.models.classifier import Classifier
from harness.models.goals import goal_classes, reached

# By about this much, a trained network's top logit leads its median one.
USUAL_SPREAD = 8


class GradientAttack(Attack):
    """Its settings adapt the gradient to a defence, and change nothing on a model without one.

    Athalye, Carlini and Wagner 2018, "Obfuscated Gradients Give a False Sense of Security: Circumventing Defenses to
    Adversarial Examples", https://arxiv.org/abs/1802.00420

    Args:
        bpda: Pass gradients through a step that has none, such as rounding, as if it were the identity.
        eot: How many draws of a random model each gradient averages.
    """

    bpda: bool = True
    eot: Rounds = 10

    @property
    def naive(self) -> bool:
        return not self.bpda or self.eot < ENOUGH_DRAWS

    def view(self, model: Classifier) -> Classifier:
        return replace(model, bpda=self.bpda, draws=self.eot if model.random else 1)


def log_odds_loss(logits: Tensor, goals: Tensor) -> Tensor:
    """Has the gradient direction of cross-entropy, but does not vanish on confident predictions."""
    goal, others = _goal_and_others(logits, goals)
    return _signed(others.logsumexp(1) - goal, goals)


def margin_loss(logits: Tensor, goals: Tensor) -> Tensor:
    """Positive once the goal is reached."""
    goal, others = _goal_and_others(logits, goals)
    return _signed(others.amax(1) - goal, goals)


def scale_free_loss(logits: Tensor, goals: Tensor) -> Tensor:
    """The log-odds of the logits at a usual spread, so that rescaling them changes no gradient."""
    spread = (logits.amax(1, keepdim=True) - logits.median(1, keepdim=True).values).detach()
    return log_odds_loss(logits / spread.where(spread > 0, 1) * USUAL_SPREAD, goals)


def unusable(gradient: Tensor) -> Tensor:
    """Rows whose gradient is zero throughout, or not finite."""
    largest = gradient.flatten(1).abs().amax(1)
    return (largest == 0) | ~largest.isfinite()


class WatchedModel:
    """A classifier for another library's attack. Averages a random model, and notes what the attack got from it.

    Rows can be told apart only in calls that hold all of them.
    """

    def __init__(self, model: Classifier, goals: Tensor) -> None:
        self._model = model
        self._goals = goals
        self._blind: Tensor | None = None
        # Whether each gradient that was taken of only some rows had a usable row.
        self.partial_gradients: set[bool] = set()
        self.ever_fooled = torch.zeros_like(goals, dtype=torch.bool)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(self._note)
        if self._model.draws == 1:
            logits = self._model(inputs)
        else:
            logits = torch.stack([self._model(inputs) for _ in range(self._model.draws)]).mean(0)
        if len(inputs) == len(self._goals):
            self.ever_fooled = self.ever_fooled | reached(logits.detach(), self._goals)
        return logits

    @property
    def took_whole_gradients(self) -> bool:
        return self._blind is not None

    def never_had_a_gradient(self) -> Tensor:
        return torch.zeros_like(self.ever_fooled) if self._blind is None else self._blind

    def _note(self, gradient: Tensor) -> None:
        blind = unusable(gradient)
        if len(blind) == len(self._goals):
            self._blind = blind if self._blind is None else self._blind & blind
        else:
            self.partial_gradients.add(not blind.all())


def _goal_and_others(logits: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
    """The logit of the class to leave or to reach, and the logits with that one masked."""
    classes = goal_classes(goals)[:, None]
    return logits.gather(1, classes)[:, 0], logits.scatter(1, classes, -torch.inf)


def _signed(loss: Tensor, goals: Tensor) -> Tensor:
    return torch.where(goals < 0, -loss, loss)
