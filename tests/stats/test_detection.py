"""The AUROC and its interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from harness.stats.detection import auroc


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.lists(st.integers(0, 9), min_size=1, max_size=40))
def test_auroc_is_scikit_learns(familiar, unfamiliar):
    area, (low, high) = auroc(np.array(familiar), np.array(unfamiliar))
    assert area == pytest.approx(roc_auc_score([1] * len(familiar) + [0] * len(unfamiliar), familiar + unfamiliar))
    assert 0 <= low <= area <= high <= 1 and low < high


@pytest.mark.parametrize("distance", [0, 1, 3])
def test_the_interval_of_auroc_covers(distance):
    generator = np.random.default_rng(0)
    intervals = np.array(
        [auroc(generator.normal(distance, 1, 200), generator.normal(0, 1, 200))[1] for _ in range(500)]
    )
    assert ((intervals[:, 0] <= ndtr(distance / 2**0.5)) & (ndtr(distance / 2**0.5) <= intervals[:, 1])).mean() >= 0.93
