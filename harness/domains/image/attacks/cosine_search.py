"""Gradient ascent from scores alone: finite differences along cosine waves, the longest first."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from harness.attacks.gradient.ball import ball_around
from harness.domains.image.attacks.leaders import Leaders
from harness.protocol.batch import Report

RIVALS = 3
# A round measures this many waves, and then steps towards each rival.
WAVES = 28
ROUND = 1 + WAVES + RIVALS
# The steps of the rounds in turn, in budgets.
STEPS = (4, 0.5)


class CosineSearch:
    """Every answer adds to its estimate, where a random search keeps only the successes.

    Its probes are as large as the budget, so they see across rounding and ripples. Guo et al. 2019 probe with the same
    waves: "Simple Black-box Adversarial Attacks", https://arxiv.org/abs/1905.07121
    """

    def __init__(self, leaders: Leaders, budget: float) -> None:
        self._leaders = leaders
        self._budget = budget
        clean = leaders.batch.inputs
        self._points = clean.clone()
        self.losses = torch.full_like(leaders.losses, -torch.inf)
        self._rivals: Tensor | None = None
        # Per row and rival, the slope of its lead along each wave.
        self._slopes = clean.new_zeros(len(clean), RIVALS, clean[0].numel())
        self._rounds = 0

    def run(self, searched: Tensor, queries: int, report: Report) -> None:
        """A later call goes on with some of the rows of the first."""
        rounds = queries // ROUND
        for done in range(rounds):
            rows = self._leaders.unbroken(searched)
            if not len(rows):
                return
            for part in rows.split(max(1, 4 * self._leaders.model.rows_per_call // WAVES)):
                self._measure(part)
                self._step(part)
            self._rounds += 1
            report(done / rounds)

    def _measure(self, rows: Tensor) -> None:
        batch = self._leaders.batch
        _, height, width = shape = batch.inputs.shape[1:]
        order = _longest_first(shape, rows.device)
        first = self._rounds * WAVES
        numbers = order[torch.arange(first, first + min(WAVES, len(order)), device=rows.device) % len(order)]
        waves = _from_slopes(torch.nn.functional.one_hot(numbers, len(order)).float(), shape)
        # A wave of length 1 peaks at 2 / √pixels.
        peak = 2 / math.sqrt(height * width)
        reach = min(self._budget * (1 if batch.threat.norm == "linf" else peak), batch.bounds.width / 8)
        # Clear of the bounds, which would cut off half of each wave.
        base = self._points[rows].clamp(batch.bounds.low + reach, batch.bounds.high - reach)[:, None]
        logits = self._leaders.ask(rows, batch.bounds.clip_(torch.cat([base, base + waves * (reach / peak)], 1)))
        leads = batch.goal[rows].repeated(logits.shape[1]).leads(logits.flatten(0, 1)).view_as(logits)
        if self._rivals is None:
            self._rivals = rows.new_zeros(len(batch), min(RIVALS, logits.shape[2] - 1))
        if not self._rounds:
            self._rivals[rows] = leads[:, 0].topk(self._rivals.shape[1]).indices
        everyone = torch.arange(len(rows), device=rows.device)[:, None]
        leads = leads.transpose(1, 2)[everyone, self._rivals[rows]]
        slopes = self._slopes[rows]
        measured = (leads[:, :, 1:] - leads[:, :, :1]).nan_to_num_(0, 0, 0)
        # A wave that comes round again is averaged with its past, which evens out noise.
        slopes[:, : leads.shape[1], numbers] = slopes[:, : leads.shape[1], numbers] / 2 + measured
        self._slopes[rows] = slopes

    def _step(self, rows: Tensor) -> None:
        assert self._rivals is not None
        batch, rivals = self._leaders.batch, self._rivals.shape[1]
        gradients = _from_slopes(self._slopes[rows, :rivals].flatten(0, 1), batch.inputs.shape[1:])
        repeated = rows.repeat_interleave(rivals)
        ball = ball_around(batch.inputs[repeated], self._budget, batch.continuous_threat)
        share = STEPS[self._rounds % len(STEPS)]
        candidates = ball.step(self._points[repeated], gradients, share).unflatten(0, (len(rows), rivals))
        losses, best = self._leaders.offer(rows, candidates).max(1)
        better = (losses > self.losses[rows]).nonzero()[:, 0]
        self._points[rows[better]] = candidates[better, best[better]]
        self.losses[rows[better]] = losses[better]


def _from_slopes(slopes: Tensor, shape: torch.Size) -> Tensor:
    """Return the inverse of the orthonormal cosine transform."""
    return _waves(shape[1], slopes.device).T @ slopes.view(-1, *shape) @ _waves(shape[2], slopes.device)


@lru_cache(maxsize=4)
def _waves(length: int, device: torch.device) -> Tensor:
    steps = torch.arange(length, device=device)
    waves = (math.pi / length * steps[:, None] * (steps + 0.5)).cos()
    return waves / waves.norm(dim=1, keepdim=True)


@lru_cache(maxsize=4)
def _longest_first(shape: torch.Size, device: torch.device) -> Tensor:
    down, across = (torch.arange(side, device=device) / side for side in shape[1:])
    return (down[:, None] ** 2 + across**2).expand(shape).flatten().argsort(stable=True)
