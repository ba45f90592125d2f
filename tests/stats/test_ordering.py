"""The test behind the verdict, against a peer and against seeded simulation."""

import itertools

import numpy as np
import pytest
from scipy import stats

from harness.analysis.rank.effects import Seeds, effect_rows, pairwise_of_groups
from harness.analysis.rank.pairwise import pairwise_of_models
from harness.analysis.rank.ranking import Rates
from harness.stats.intervals import Scores, difference_bounds
from harness.stats.ordering import EqualAccess, holm_order, paired_order, unpaired_order
from tests.stats.test_statistics import simulate

TRIALS = 1000
SIX_MODELS = np.add.outer([0.2, 0.35, 0.5], 0.03 * np.arange(6))


def simulated(generator, rates, samples, repeats=1, shared=0.9):
    return [Scores.exact(simulate(generator, row, samples, repeats, shared)) for row in np.array(rates, float)]


def pairwise_of(attacks):
    rates = [
        Rates.measured(str(label), scores.low.mean(1), (scores.high - scores.low).mean(1), scores, len(attacks))
        for label, scores in enumerate(attacks)
    ]
    return pairwise_of_models("abcdef"[: len(attacks[0].low)], rates)


@pytest.mark.parametrize(("third_attack", "least"), [(SIX_MODELS[2], 13), ([1] * 6, 12), ([0.995] * 6, 12)])
def test_six_models_three_points_apart_are_mostly_ordered(third_attack, least):
    generator = np.random.default_rng(0)
    orders = [paired_order(simulated(generator, [*SIX_MODELS[:2], third_attack], 500)) for _ in range(200)]
    assert np.mean([np.triu(order.better).sum() for order in orders]) >= least
    assert not any(np.tril(order.better).any() for order in orders)


@pytest.mark.parametrize(
    ("models", "rates", "samples", "repeats", "shared", "failing"),
    [
        pytest.param(6, [0.2, 0.35, 0.5], 500, 1, 0.9, 0, marks=pytest.mark.integration),
        pytest.param(2, [0.2, 0.35, 0.5], 500, 1, 0.9, 0, marks=pytest.mark.integration),
        (2, [0.5], 10, 1, 0, 0),
        (2, [0.3, 0.5, 0.7], 8, 1, 0, 0),
        (6, [0.3, 0.5, 0.7], 15, 1, 0, 0),
        (2, [0.02, 0.03, 0], 80, 3, 0.5, 0),
        (3, [0.3, 1], 100, 1, 0.9, 0.3),
    ],
)
def test_identical_models_rarely_get_any_claim(models, rates, samples, repeats, shared, failing):
    generator = np.random.default_rng(0)
    claims = 0
    for _ in range(TRIALS):
        attacks = simulated(generator, np.outer(rates, np.ones(models)), samples, repeats, shared)
        # The worst case: tries fail on one model only, and only where they would have succeeded.
        unknown = (generator.random(samples) < failing) & (np.arange(models) == 0)[:, None]
        pairwise = pairwise_of([Scores.unless(scores.low, unknown & (scores.low > 0)) for scores in attacks])
        claims += bool(pairwise.established or pairwise.trade_off_pairs)
    assert claims / TRIALS <= 0.05


@pytest.mark.parametrize("attacks", [1, 3])
@pytest.mark.parametrize("samples", [*range(2, 31), 40, 50])
def test_equal_models_are_called_different_at_most_as_often_as_allowed(samples, attacks):
    """Exactly, for any rate of disagreement: where equal models disagree, a fair coin picks the loser."""
    positions = np.arange(samples)
    for disagreements, alpha in itertools.product(range(1, samples + 1), (0.05, 0.05 / 15)):
        # For each number of samples that the first model loses, a pair of rows.
        lost = positions < np.arange(disagreements + 1)[:, None]
        bounds = difference_bounds(Scores.exact([*lost, *(~lost & (positions < disagreements))]), alpha, attacks)
        differ = (np.diagonal(bounds, len(lost)) < 0) | (np.diagonal(bounds, -len(lost)) < 0)
        assert stats.binom.pmf(np.arange(len(lost)), disagreements, 0.5) @ differ <= alpha


@pytest.mark.parametrize("repeats", [2, 10])
@pytest.mark.parametrize("samples", [10, 20, 50])
def test_so_are_equal_models_with_means_over_repeats(samples, repeats):
    generator = np.random.default_rng(0)
    orders = (paired_order(simulated(generator, [[0.5, 0.5]], samples, repeats, 0)) for _ in range(2 * TRIALS))
    assert np.mean([order.better.any() for order in orders]) <= 0.05


def pooled(generator, rates, samples, repeats, shared):
    """As the verdict scores one threat: a sample is broken if any repeat of any of its attacks broke it."""
    tries = [scores.low > 0 for scores in simulated(generator, rates, samples, repeats, shared)]
    return Scores.exact(np.any(tries, axis=0))


@pytest.mark.parametrize(("models", "samples", "threats"), [(2, 10, 1), (2, 300, 1), (6, 15, 3), (6, 300, 2)])
def test_identical_models_rarely_get_any_claim_on_their_worst_cases(models, samples, threats):
    generator = np.random.default_rng(0)
    rates = np.outer([0.05, 0.3], np.ones(models))
    draws = ([pooled(generator, rates, samples, 3, 0.5) for _ in range(threats)] for _ in range(TRIALS))
    assert np.mean([paired_order(scores).better.any() for scores in draws]) <= 0.05


def test_weak_attacks_in_each_threat_cost_the_verdict_little_power():
    generator = np.random.default_rng(0)
    draws = ([pooled(generator, [row, row / 20], 500, 1, 0.9) for row in SIX_MODELS] for _ in range(200))
    orders = list(map(paired_order, draws))
    assert np.mean([np.triu(order.better).sum() for order in orders]) >= 13
    assert not any(np.tril(order.better).any() for order in orders)


def test_a_model_that_only_shows_less_is_rarely_called_better():
    generator = np.random.default_rng(0)
    showed_less = np.array([[False, True], [False, False]])
    claims = []
    for _ in range(TRIALS):
        (equal,) = simulated(generator, [[0.4, 0.4]], 200)
        whole = Scores.exact(equal.low + (1 - equal.low) * (generator.random(200) < [[0], [0.5]]))
        claims.append(paired_order([whole], equal=[EqualAccess(showed_less, [equal])]).better.any())
        assert paired_order([whole]).better[0, 1]
    assert np.mean(claims) <= 0.05


def test_rare_successes_of_a_random_model_are_not_held_against_it():
    generator = np.random.default_rng(0)
    draws = ([generator.random(100) < 0.01, generator.binomial(10, 0.01, 100) / 10] for _ in range(TRIALS))
    assert np.mean([paired_order([Scores.exact(scores)]).better.any() for scores in draws]) <= 0.05


def test_on_ample_data_the_order_is_that_of_t_tests_with_holms_correction():
    generator = np.random.default_rng(0)
    pairs = list(itertools.combinations(range(4), 2))
    agreed = []
    for _ in range(40):
        attacks = simulated(generator, np.add.outer([0.3, 0.5], 0.008 * np.arange(4)), 5000, shared=0.5)
        mean = (attacks[0].low + attacks[1].low) / 2
        p_values = np.array([stats.ttest_rel(mean[first], mean[second]).pvalue for first, second in pairs])
        adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(pairs), 0, -1))
        expected = {pairs[index] for index in np.argsort(p_values)[adjusted < 0.05]}
        agreed.append(expected == {tuple(sorted(pair)) for pair in np.argwhere(paired_order(attacks).better)})
    assert np.mean(agreed) >= 0.95


def test_what_follows_from_established_pairs_is_established():
    order = holm_order(lambda _: np.array([[0, -1, 1], [1, 0, -1], [1, 1, 0]]), 3)
    assert order.leaders == [0] and order.possible_ranks == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(("rate", "samples"), [(0.5, 400), (0.5, 12), (0.01, 200)])
def test_the_unpaired_order_holds_when_models_err_on_opposite_samples_under_twin_attacks(rate, samples):
    generator = np.random.default_rng(0)
    claims = 0
    for draws in generator.random((TRIALS, samples)):
        success = np.tile([(draws < rate).mean(), (1 - draws < rate).mean()], (3, 1))
        claims += unpaired_order(success, np.zeros_like(success), samples).better.any()
    assert claims / TRIALS <= 0.05


def test_the_advised_number_of_samples_usually_settles_the_verdict():
    generator = np.random.default_rng(0)
    rates = [[0.3, 0.315], [0.5, 0.515]]
    first_tries = (pairwise_of(simulated(generator, rates, 300)) for _ in range(300))
    advised = [pairwise.samples_needed(300) for pairwise in first_tries if not pairwise.established]
    samples = int(np.median([count for count in advised if count]))
    settled = [paired_order(simulated(generator, rates, samples)).better[0, 1] for _ in range(100)]
    assert np.mean(settled) >= 0.75


@pytest.mark.integration
@pytest.mark.parametrize("starts", ["xyzxyz", "uvwxyz"], ids=["paired", "unpaired"])
def test_identical_groups_rarely_get_any_claim(starts):
    generator = np.random.default_rng(0)
    groups = {"a": [0, 1, 2], "b": [3, 4, 5]}
    claims = []
    for _ in range(300):
        rates = np.add.outer([0.2, 0.35, 0.5], generator.normal(0, 0.04, 6))
        scores = dict(zip("pqr", simulated(generator, rates, 300), strict=True))
        effects = effect_rows(groups, starts, scores)
        pairwise = pairwise_of_groups(Seeds(groups, starts), scores, dict.fromkeys(groups, np.zeros(3)), effects)
        claims.append(bool(pairwise.established) or any(effect.differs for effect in effects))
    assert np.mean(claims) <= 0.05
