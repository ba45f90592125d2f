"""Repeated looks against published limits, and settling against seeded simulation."""

import numpy as np
import pytest
from scipy import stats

from harness.analysis.gate_checks import check
from harness.stats.intervals import Scores
from harness.stats.ordering import paired_order
from harness.stats.sequential import FIRST_SIZE, SequentialTest
from tests.stats.test_statistics import simulate

LOOKS = SequentialTest.doubling(FIRST_SIZE, 10_000)


@pytest.mark.parametrize(("count", "published"), [(1, 0.05), (2, 0.0294), (3, 0.0221), (5, 0.0158)])
def test_equally_spaced_looks_get_just_under_pococks_levels(count, published):
    level = SequentialTest(tuple(range(1, count + 1))).alpha_per_look(0.05)
    assert 0.9 * published <= level <= published + 5e-5


def test_a_random_walk_passes_the_limit_at_some_look_nearly_as_often_as_allowed():
    steps = np.random.default_rng(0).normal(size=(200_000, len(LOOKS.sizes))) * np.sqrt(np.diff([0, *LOOKS.sizes]))
    beyond = np.abs(steps.cumsum(1)) / np.sqrt(LOOKS.sizes) > stats.norm.isf(LOOKS.alpha_per_look(0.05) / 2)
    assert 0.045 <= beyond.any(1).mean() <= 0.05


@pytest.mark.parametrize(
    ("first", "last", "sizes"), [(150, 1000, (150, 300, 600, 1000)), (150, 700, (150, 300, 700)), (80, 80, (80,))]
)
def test_the_looks_double_and_end_with_the_data(first, last, sizes):
    assert SequentialTest.doubling(first, last).sizes == sizes


def settled_gates(drop, disagreement, trials):
    """The verdict and the samples used, for one check of two. The models differ on a share `disagreement`."""
    generator = np.random.default_rng(0)
    results = []
    for _ in range(trials):
        draws = generator.random(LOOKS.sizes[-1])
        lost = draws < (disagreement + drop) / 2
        scores = Scores.exact([lost, ~lost & (draws < disagreement)])
        verdicts = ((check("", scores[:, :size], 0.02, 2, sequential=LOOKS).verdict, size) for size in LOOKS.sizes)
        results.append(next((result for result in verdicts if result[0] != "inconclusive"), ("open", LOOKS.sizes[-1])))
    return map(np.array, zip(*results, strict=True))


@pytest.mark.parametrize("disagreement", [0.1, 0.2])
def test_a_model_that_is_ten_points_worse_fails_early(disagreement):
    verdicts, sizes = settled_gates(0.1, disagreement, 200)
    assert (verdicts == "fail").all() and np.median(sizes) <= 300


@pytest.mark.parametrize("disagreement", [0.1, 0.25])
def test_an_equal_model_passes(disagreement):
    verdicts, _ = settled_gates(0, disagreement, 100)
    assert (verdicts == "pass").mean() >= 0.9


@pytest.mark.parametrize("disagreement", [0.1, pytest.param(0.02, marks=pytest.mark.integration)])
def test_at_the_limit_the_gate_rarely_decides_either_way(disagreement):
    verdicts, _ = settled_gates(0.02, disagreement, 500)
    assert (verdicts != "open").mean() <= 0.05


@pytest.mark.integration
@pytest.mark.parametrize("models", [2, 4])
def test_identical_models_rarely_get_a_claim_at_any_look(models):
    generator = np.random.default_rng(0)
    looks = SequentialTest.doubling(FIRST_SIZE, 2400)
    claims = []
    for _ in range(1000):
        attacks = [Scores.exact(simulate(generator, np.full(models, rate), 2400)) for rate in (0.2, 0.5)]
        orders = (paired_order([scores[:, :size] for scores in attacks], looks) for size in looks.sizes)
        claims.append(any(order.better.any() for order in orders))
    assert np.mean(claims) <= 0.05


def test_looks_under_further_threats_keep_the_level_even_if_they_are_independent():
    test = SequentialTest((8, 16, 32, 32, 32, 64, 128))
    first, second, third = np.random.default_rng(0).normal(size=(3, 100_000, 5)) * np.sqrt([8, 8, 16, 32, 64])
    walks = [first.cumsum(1)[:, :3], second.cumsum(1)[:, 2:3], third.cumsum(1)[:, 2:]]
    beyond = np.abs(np.hstack(walks)) / np.sqrt(test.sizes) > stats.norm.isf(test.alpha_per_look(0.05) / 2)
    assert 0.04 <= beyond.any(1).mean() <= 0.05


@pytest.mark.integration
def test_equal_models_rarely_get_a_claim_at_any_look_of_an_audit():
    generator = np.random.default_rng(0)
    looks = [(1, 8), (2, 8), (2, 16), (2, 32), (2, 64), (2, 128), (3, 128), (4, 128), (5, 128), (5, 256), (5, 600)]
    test, claims = SequentialTest(tuple(size for _, size in looks)), []
    for _ in range(400):
        threats = [Scores.exact(simulate(generator, np.full(2, rate), 600)) for rate in (0.8, 0.4, 0.5, 0.3, 0.4)]
        orders = (paired_order([scores[:, :size] for scores in threats[:count]], test) for count, size in looks)
        claims.append(any(order.better.any() for order in orders))
    assert np.mean(claims) <= 0.05
