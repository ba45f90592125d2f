"""The guards on the false-positive rate, against simulations whose true rates are known."""

import numpy as np
import pytest
from scipy.special import ndtr

from harness.analysis.gate_checks import false_positive_check
from harness.stats.false_positives import Target, false_positive_tests
from harness.stats.intervals import Scores
from harness.stats.ordering import Order
from harness.stats.sequential import FIXED_SIZE, SequentialTest


def flagged(generator, rates, size):
    return Scores.exact(generator.random((len(rates), size)) < np.array(rates)[:, None])


@pytest.mark.parametrize("size", [0, 1, 3, 5, 10, 30, 1000])
def test_a_model_that_flags_everything_may_not_lead_on_however_few_samples(size):
    generator = np.random.default_rng(0)
    tests = [false_positive_tests(flagged(generator, [1, 0.02], size), [None, None]) for _ in range(200)]
    assert not any(each.allows[0, 1] for each in tests)


@pytest.mark.parametrize(("rates", "least", "most"), [((0.01, 0.01), 0.95, 1), ((0.02, 0.001), 0, 0.01)])
def test_equal_rates_allow_a_lead_and_a_higher_one_does_not(rates, least, most):
    generator = np.random.default_rng(0)
    allowed = [false_positive_tests(flagged(generator, rates, 2000), [None, None]).allows[0, 1] for _ in range(400)]
    assert least <= np.mean(allowed) <= most


def test_thresholds_that_were_chosen_for_one_rate_may_differ_by_the_noise_of_choosing():
    generator, target = np.random.default_rng(0), Target(0.05, 1000, "data")
    allowed = []
    for _ in range(400):
        thresholds = np.sort(generator.normal(size=(2, 1000)))[:, -50]
        scores = flagged(generator, ndtr(-thresholds), 10_000)
        allowed.append([false_positive_tests(scores, [each, each]).allows[0, 1] for each in (target, None)])
    as_held, as_given = np.mean(allowed, 0)
    assert as_held >= 0.95 and as_given < 0.85
    # On other data, one of them may have drifted.
    assert false_positive_tests(flagged(generator, [0.15, 0.05], 2000), [target, target]).higher[0, 1]


def test_a_model_does_not_win_through_another_if_its_own_lead_was_withheld():
    better = np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]], bool)
    assert Order(better, np.zeros((3, 3)), 0.05).leaders == [0, 2]


@pytest.mark.parametrize("sizes", [(2000,), (300, 600, 20_000)])
def test_a_rise_at_the_limit_seldom_passes_or_fails_at_any_look(sizes):
    generator = np.random.default_rng(0)
    sequential = SequentialTest((300, 600, 700)).ending_at(sizes[-1]) if len(sizes) > 1 else FIXED_SIZE
    verdicts = []
    for _ in range(400):
        scores = flagged(generator, [0.002, 0.007], sizes[-1])
        looks = (false_positive_check(scores[:, :size], 0.005, 1, sequential).verdict for size in sizes)
        verdicts.append(next((verdict for verdict in looks if verdict != "inconclusive"), None))
    assert verdicts.count("pass") <= 20 and verdicts.count("fail") <= 20
