"""The interval of a mean of ratios, such as mCE."""

import numpy as np

from harness.stats.intervals import mean_ratio


def test_the_interval_of_mce_covers():
    generator, rates = np.random.default_rng(0), np.array([[0.1], [0.3], [0.6]])
    lots = generator.random((500, 2, 3, 400))
    intervals = np.array([mean_ratio(1.0 * (model < rates / 2), 1.0 * (other < rates))[1] for model, other in lots])
    assert ((intervals[:, 0] <= 0.5) & (intervals[:, 1] >= 0.5)).mean() >= 0.93
    assert mean_ratio(np.ones((1, 50)), np.zeros((1, 50))) is None
