"""Certification by randomised smoothing."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.special import ndtri
from torch import Tensor

from harness.core.fields import Positive, Queries
from harness.core.outcomes import NO_PREDICTION
from harness.core.roles import Role
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Certificates
from harness.protocol.threat import Box
from harness.protocol.traits import Method, Smoothing, Traits
from harness.stats.intervals import rate_interval

# Noise is drawn this many values at a time, whatever the batch size or the number of draws.
VALUES_PER_DRAW = 1 << 20


class Certify(Attack):
    """Randomised smoothing certifies an L2 radius around each sample. The guarantee is for the smoothed classifier,
    which answers what the model most often says under noise.

    Except with probability `alpha` per sample, that answer is the certified class everywhere within the L2 radius.

    Cohen, Rosenfeld and Kolter 2019, "Certified Adversarial Robustness via Randomized Smoothing",
    https://arxiv.org/abs/1902.02918

    Args:
        eps: The L2 radius that a run's summary uses. Default: `sigma`.
        sigma: The standard deviation of the Gaussian noise.
        draws: How many noisy copies of a sample bound the probability of its class.
        selection_draws: How many more copies pick that class.
        alpha: The greatest chance that a sample's certificate is wrong.
        clip: Clip the noisy images to [0, 1], as `recipe=gaussian` does. `false` suits a model that was trained without
            clipping.
    """

    kind = "certify"
    request_keys = ("eps",)
    sigma: Positive = 0.25
    draws: Queries = 100_000
    selection_draws: Queries = 100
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

    def most_queries(self, budget: float, draws: int) -> int | None:
        return self.draws + self.selection_draws

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Certificates]:
        classes, agreeing, voting = np.zeros((3, len(batch)), np.int64)
        for row, (sample, seed) in enumerate(zip(batch.inputs, batch.sample_seeds, strict=True)):
            generator = torch.Generator(sample.device).manual_seed(int(seed) % 2**63)
            classes[row] = self._votes(model, sample, batch.bounds, self.selection_draws, generator).argmax()
            votes = self._votes(model, sample, batch.bounds, self.draws, generator)
            agreeing[row] = votes[classes[row]]
            voting[row] = votes.sum()
            batch.report((row + 1) / len(batch))
        # The lower end at twice alpha is the one-sided bound.
        bounds = rate_interval(agreeing, agreeing, self.draws, 2 * self.alpha)[0]
        radii = self.sigma * ndtri(np.maximum(bounds, 0.5))
        predictions = np.where(bounds >= 0.5, classes, NO_PREDICTION)
        yield Certificates(predictions, bounds, radii, self.selection_draws + self.draws, voting < self.draws)

    def _votes(self, model: Classifier, sample: Tensor, bounds: Box, draws: int, generator: torch.Generator) -> Tensor:
        """Return how many noisy copies get each class. Logits that are not finite vote for none."""
        at_once = max(8, VALUES_PER_DRAW // sample.numel() // 64 * 64)
        votes = torch.zeros((), dtype=torch.int64)
        for start in range(0, draws, at_once):
            noisy = torch.randn((min(at_once, draws - start), *sample.shape), generator=generator, device=sample.device)
            noisy.mul_(self.sigma).add_(sample)
            logits = model.logits(bounds.clip_(noisy) if self.clip else noisy)
            predictions = logits[logits.isfinite().all(1)].argmax(1)
            votes = votes + torch.bincount(predictions, minlength=logits.shape[1]).cpu()
        return votes
