"""The difference between two groups of trained models, with the trained model as the unit."""

import numpy as np
from scipy.special import stdtrit

from harness.stats.intervals import ALPHA, Floats, Scores, difference_bounds


def effect_interval(
    first: Scores, second: Scores, *, paired: bool, alpha: float, attacks: float = 1
) -> tuple[float, float]:
    """The interval for the first group's mean rate minus the second's. Each needs two models or more.

    Two sources of noise add in quadrature: training seeds (a paired or Welch t interval), and the test
    samples, which all models share and which therefore do not show in the spread over seeds.

    Args:
        first: The scores of one group, shaped (model, sample).
        second: The scores of the other group, on the same samples.
        paired: Whether the models in the same row of both began from the same weights.
        alpha: The chance that the interval misses.
        attacks: How many attacks the scores are means over, from `effective_attacks`.
    """
    return -_upper_end(second, first, paired, alpha, attacks), _upper_end(first, second, paired, alpha, attacks)


def group_interval(scores: Scores) -> tuple[float, float]:
    """The 95% interval for one group's mean rate, over seeds and samples. One model has no spread of seeds."""
    sample_low, sample_high = Scores(scores.low.mean(0), scores.high.mean(0)).interval()

    def margin(rates: Floats, sample_end: Floats) -> float:
        seeds = _t_margin([rates], ALPHA) if len(rates) > 1 else 0.0
        return float(np.hypot(seeds, rates.mean() - sample_end))

    low = scores.low.mean(1)
    high = scores.high.mean(1)
    return max(0.0, float(low.mean()) - margin(low, sample_low)), min(
        1.0, float(high.mean()) + margin(high, sample_high)
    )


def seed_margin(first: Scores, second: Scores, *, paired: bool, alpha: float) -> float:
    """The margin that training seeds alone add to the upper end of `effect_interval`."""
    rates = first.high.mean(1)
    other_rates = second.low.mean(1)
    return _t_margin([rates - other_rates] if paired else [rates, other_rates], alpha)


def _upper_end(first: Scores, second: Scores, paired: bool, alpha: float, attacks: float) -> float:
    effect = first.high.mean(1).mean() - second.low.mean(1).mean()
    seeds = seed_margin(first, second, paired=paired, alpha=alpha)
    group_means = Scores.exact([first.high.mean(0), second.low.mean(0)])
    samples = difference_bounds(group_means, alpha, attacks)[0, 1] - effect
    return float(min(1.0, effect + np.hypot(seeds, samples)))


def _t_margin(groups: list[Floats], alpha: float) -> float:
    sizes = np.array([len(group) for group in groups])
    variances = np.array([group.var(ddof=1) for group in groups]) / sizes
    if variances.sum() < 1e-24:
        return 0.0
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2) * np.sqrt(variances.sum()))
