"""The expected calibration error and its interval."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.stats.calibration import calibration


def textbook_ece(confidence, correct):
    edges = np.linspace(0, 1, 16)
    bins = [(low < confidence) & (confidence <= high) for low, high in pairwise(edges)]
    return sum(
        members.mean() * abs(correct[members].mean() - confidence[members].mean()) for members in bins if members.any()
    )


@given(st.integers(0, 2**32 - 1), st.integers(1, 300))
def test_ece_is_the_textbook_one(seed, size):
    generator = np.random.default_rng(seed)
    confidence, correct = generator.random(size), generator.random(size) < 0.7
    result = calibration(confidence, correct)
    assert result.ece == pytest.approx(textbook_ece(confidence, correct))
    assert calibration(np.tile(confidence, (3, 1)), np.tile(correct, (3, 1))).interval == pytest.approx(result.interval)


@pytest.mark.parametrize("overconfidence", [0, 0.02, 0.2])
@pytest.mark.parametrize("size", [50, 1000])
def test_the_interval_of_ece_covers(overconfidence, size):
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        confidence = 1 - 0.7 * generator.random(size) ** 4
        low, high = calibration(confidence, generator.random(size) < confidence - overconfidence).interval
        covered.append(low <= overconfidence <= high)
    assert np.mean(covered) >= 0.93


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_the_calibration_error_is_within_its_bounds_whatever_the_unknown_answers_were(answers):
    confidence, correct, unknown = map(np.array, zip(*answers, strict=True))
    low, high = calibration(np.where(unknown, np.nan, confidence), correct & ~unknown, unknown).bounds
    assert low - 1e-9 <= calibration(confidence, correct).ece <= high + 1e-9
    assert high - low <= 2 * unknown.mean() + 1e-9
