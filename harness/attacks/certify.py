"""Certification by randomised smoothing (Cohen et al. 2019)."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.special import ndtri
from torch import Tensor

from harness.attacks.base import Attack, AttackBatch, Certificates, Traits
from harness.attacks.method import Method, Smoothing
from harness.core.fields import Count, Positive
from harness.core.outcomes import NO_PREDICTION
from harness.core.roles import Role
from harness.models.classifier import Classifier
from harness.stats.intervals import rate_interval

# Noise is drawn this many values at a time, whatever the batch size or the number of draws.
VALUES_PER_DRAW = 1 << 20


class Certify(Attack):
    """The guarantee is for the smoothed classifier, which answers what the model most often says under noise.

    Except with probability `alpha` per sample, that answer is the certified class everywhere within the L2 radius.
    With `clip`, clipping the noisy image to [0, 1] counts as part of the model.
    """

    kind = "certify"
    sigma: Positive = 0.25
    draws: Count = 100_000
    selection_draws: Count = 100
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.001
    clip: bool = True

    @property
    def traits(self) -> Traits:
        # Like a minimising attack, one run answers every radius. Its repeats would only spend more alpha.
        return Traits(
            norm="l2",
            access="labels",
            deterministic=True,
            minimises=True,
            wrapped=True,
            role=Role.CERTIFICATE,
            method=Method(smoothing=Smoothing(**self.model_dump())),
        )

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]]:
        return self.sigma, ()

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Certificates]:
        classes, agreeing, voting = np.zeros((3, len(targets)), np.int64)
        for row, (image, seed) in enumerate(zip(targets.inputs, targets.sample_seeds, strict=True)):
            generator = torch.Generator(image.device).manual_seed(int(seed) % 2**63)
            classes[row] = self._votes(model, image, self.selection_draws, generator).argmax()
            votes = self._votes(model, image, self.draws, generator)
            agreeing[row], voting[row] = votes[classes[row]], votes.sum()
            targets.report((row + 1) / len(targets))
        # The lower end at twice alpha is the one-sided bound.
        bounds = rate_interval(agreeing, agreeing, self.draws, 2 * self.alpha)[0]
        radii = self.sigma * ndtri(np.maximum(bounds, 0.5))
        predictions = np.where(bounds >= 0.5, classes, NO_PREDICTION)
        yield Certificates(predictions, bounds, radii, self.selection_draws + self.draws, voting < self.draws)

    def _votes(self, model: Classifier, image: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        """Logits that are not finite vote for no class."""
        step, votes = max(8, VALUES_PER_DRAW // image.numel() // 64 * 64), torch.zeros(())
        for start in range(0, draws, step):
            noisy = torch.randn((min(step, draws - start), *image.shape), generator=generator, device=image.device)
            noisy.mul_(self.sigma).add_(image)
            logits = model.logits(noisy.clamp_(0, 1) if self.clip else noisy)
            votes = (
                torch.bincount(logits[logits.isfinite().all(1)].argmax(1), minlength=logits.shape[1]).cpu()
                + votes.long()
            )
        return votes
