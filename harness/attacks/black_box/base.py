"""The API threat model: what a black-box attack may see of a model, and how often."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor
from torch.nn.functional import pad

from harness.core.errors import Incompatible
from harness.core.fields import Count, NonNegativeCount, Positive, Queries
from harness.models.classifier import Classifier
from harness.models.multi_label import two_classes
from harness.protocol.attack import Attack

# What a hidden or rounded-away probability is taken to be.
FLOOR = 1e-12
# By this much, in log-probability, the returned label leads when the visible scores do not single it out.
LEAD = 1e-3


def seen_through(model: Classifier, visible: Callable[[Tensor], Tensor]) -> Classifier:
    """`visible` gives what an API shows of the logits of classes. Each label of a multi-label model is two classes."""

    def label_by_label(logits: Tensor) -> Tensor:
        leads = logits[:, 1:]
        return pad(visible(two_classes(leads.flatten())).diff().view(leads.shape), (1, 0))

    shown = label_by_label if model.shows_labels else visible
    return replace(model, postprocess=lambda logits: shown(model.postprocess(logits).detach()))


def label_alone(logits: Tensor) -> Tensor:
    # Multiplying by zero keeps logits that are not finite from passing as a prediction.
    return (logits * 0).scatter_add_(1, logits.argmax(1, keepdim=True), torch.ones_like(logits))


def exact_scores(logits: Tensor) -> Tensor:
    # In float64, since a confident model's top log-probability is zero in float32.
    # Apple's GPUs have no float64.
    return (logits.cpu() if logits.is_mps else logits).double().log_softmax(1).to(logits)


class LabelAttack(Attack):
    """An attack that sees the predicted label alone."""

    targeted: bool = False
    queries: Queries | None = None

    def view(self, model: Classifier) -> Classifier:
        return seen_through(model, self._visible)

    def _visible(self, logits: Tensor) -> Tensor:
        return label_alone(logits)


class ScoreAttack(LabelAttack):
    """An attack that also sees the probabilities. Noise, rounding and the cut to the top k apply in this order.

    Args:
        access: What the model's API returns. The attack needs `scores`, so a sweep with `labels` skips it.
        noise: Imitate an API that adds noise of this standard deviation to its probabilities.
        decimals: Imitate an API that rounds its probabilities to this many decimals.
        top_k: Imitate an API that shows only this many of the largest probabilities.
    """

    queries: Queries = 5000
    access: Literal["scores", "labels"] = "scores"
    noise: Positive | None = None
    decimals: NonNegativeCount | None = None
    top_k: Count | None = None

    @model_validator(mode="after")
    def _has_scores(self) -> Self:
        if self.access == "labels":
            raise Incompatible(f"{self.kind} needs scores. With labels alone, use attack=hop_skip_jump or boundary.")
        return self

    def _visible(self, logits: Tensor) -> Tensor:
        if (self.noise, self.decimals, self.top_k) == (None, None, None):
            return exact_scores(logits)
        scores = logits.softmax(1)
        if self.noise:
            scores = scores + self.noise * torch.randn_like(scores)
        if self.decimals is not None:
            scores = scores.round(decimals=min(self.decimals, 20))
        if self.top_k:
            shown = scores.topk(min(self.top_k, scores.shape[1]))
            scores = (scores * 0).scatter_(1, shown.indices, shown.values)
        scores = scores.clamp_min(FLOOR).log()
        label = logits.argmax(1, keepdim=True)
        runner_up = scores.scatter(1, label, -torch.inf).amax(1, keepdim=True)
        return scores.scatter_(1, label, torch.maximum(scores.gather(1, label), runner_up + LEAD))
