"""R against the paper and brute force, and every interval against seeded simulation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats
from scipy.special import ndtr, ndtri

from harness.analysis.gate_checks import check
from harness.analysis.rank.effects import effect_rows
from harness.analysis.rank.ranking import Rates, ranked_models
from harness.stats.effects import effect_interval
from harness.stats.indicator import indicator, normalised, normalised_range
from harness.stats.intervals import Scores, difference_bounds, rate_interval
from tests.support import matrix

TRIALS = 1000
rate_tables = arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 20).map(lambda n: n / 20))


@pytest.mark.parametrize(
    ("fgsm", "single_pixel", "printed", "from_the_rates"),
    [
        ([44, 29, 29, 99], [4, 3, 1, 1], 0.01, [15 / 70 + 1, 2 / 3, 0, 1]),
        ([20, 28, 17, 97], [4, 3, 1, 2], 0.00, [3 / 80 + 1, 11 / 80 + 2 / 3, 0, 1 + 1 / 3]),
        ([99, 100, 99, 100], [55, 99, 56, 66], 0.02, [0, 2, 1 / 44, 1 + 11 / 44]),
    ],
    ids=["lenet1", "lenet5", "vgg16"],
)
def test_published_rates_give_the_papers_r_for_cntk(fgsm, single_pixel, printed, from_the_rates):
    """Guo et al., ASE 2019 (arXiv:1909.06727), Fig. 4, as TensorFlow, PyTorch, CNTK, MXNet.

    The paper prints R for CNTK alone, which whole percentages give to within 0.01. The others follow from its formula.
    """
    computed = indicator(np.array([fgsm, single_pixel, [100] * 4]) / 100)
    assert abs(computed[2] - printed) <= 0.01
    assert computed == pytest.approx(from_the_rates, abs=1e-9)


@given(rate_tables)
def test_r_is_the_papers_formula(rates):
    expected = [
        sum((row[model] - min(row)) / (max(row) - min(row)) for row in rates if max(row) > min(row))
        for model in range(rates.shape[1])
    ]
    np.testing.assert_allclose(indicator(rates), expected, atol=1e-12)


@given(rate_tables, st.randoms())
def test_r_ignores_order_twins_and_tied_attacks(rates, random):
    models, attacks = (random.sample(range(size), size) for size in rates.shape[::-1])
    np.testing.assert_allclose(indicator(rates[attacks][:, models]), indicator(rates)[models])
    with_twin = indicator(np.column_stack([rates, rates[:, 0]]))
    np.testing.assert_allclose(with_twin, [*indicator(rates), indicator(rates)[0]])
    np.testing.assert_allclose(indicator(np.vstack([rates, np.full(rates.shape[1], 0.3)])), indicator(rates))
    assert indicator(rates[:, :1]).tolist() == [0]


@pytest.mark.parametrize("observed", [(0.1, 0.3, 0.6), (0.2, 0.22, 0.6), (0.3, 0.31, 0.33)])
def test_the_range_of_p_equals_a_search_over_the_region(observed):
    bounds = np.subtract.outer(observed, observed) + 0.05 * (1 - np.eye(3))
    grid = np.array(observed) + [(0, *shift) for shift in itertools.product(np.linspace(-0.05, 0.05, 101), repeat=2)]
    inside = grid[(grid[:, :, None] - grid[:, None, :] <= bounds + 1e-12).all((1, 2))]
    low, high = normalised_range(bounds)
    np.testing.assert_allclose([low, high], [normalised(inside).min(0), normalised(inside).max(0)], atol=1e-9)


@given(st.integers(1, 300).flatmap(lambda size: st.tuples(st.integers(0, size), st.just(size))))
def test_a_rates_interval_is_clopper_and_pearsons(counts):
    successes, size = counts
    expected = stats.binomtest(successes, size).proportion_ci(method="exact")
    np.testing.assert_allclose(rate_interval(successes, successes, size), expected, atol=1e-9)


def simulate(generator, rates, samples, repeats=1, shared=0.8):
    """Scores of models whose true rates are `rates`. Hard samples are hard for all, and repeats are alike."""
    separate = (
        generator.normal(size=(len(rates), 1, samples)) * 0.95
        + generator.normal(size=(len(rates), repeats, samples)) * (1 - 0.95**2) ** 0.5
    )
    latent = shared**0.5 * generator.normal(size=samples) + (1 - shared) ** 0.5 * separate
    return (latent < ndtri(rates)[:, None, None]).mean(1)


SCENES = {
    "separated": [[0.1, 0.3, 0.35, 0.6], [0.5, 0.2, 0.7, 0.4]],
    "tied": [[0.3] * 4, [0.05] * 4],
    "nearly tied": [[0.3, 0.31, 0.32, 0.3], [0.02, 0.01, 0.03, 0.02]],
    "saturated": [[1, 1, 0.995, 0.99], [0, 0, 0.004, 0.015]],
}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(("samples", "repeats"), matrix([(100, 10), (1000, 1)], quick=[(100, 10)]))
def test_rates_differences_and_r_are_covered(scene, samples, repeats):
    generator, truth = np.random.default_rng(0), np.array(SCENES[scene], float)
    true_gaps = truth[:, :, None] - truth[:, None, :]
    rates, gaps, indicators = [], [], []
    for _ in range(TRIALS):
        scores = [Scores.exact(simulate(generator, row, samples, repeats)) for row in truth]
        attacks = [Rates.measured(str(n), row.low.mean(1), np.zeros(4), row, 2) for n, row in enumerate(scores)]
        low, high = np.array([attack.uncertainty.interval for attack in attacks]).transpose(1, 0, 2)
        rates.append((low <= truth) & (truth <= high))
        below = true_gaps <= np.array([attack.uncertainty.pairwise for attack in attacks])
        gaps.append(below & below.transpose(0, 2, 1))
        low, high = np.array([row.R_interval for row in ranked_models("abcd", attacks)]).T
        indicators.append(((low <= indicator(truth) + 1e-9) & (indicator(truth) <= high + 1e-9)).all())
    assert min(np.mean(rates, 0).min(), np.mean(gaps, 0).min(), np.mean(indicators)) >= 0.93


def test_intervals_are_narrow_enough_to_rank_separated_models():
    scores = Scores.exact(simulate(np.random.default_rng(0), np.array([0.1, 0.35, 0.6]), 1000))
    rows = ranked_models("abc", [Rates.measured("fgsm", scores.low.mean(1), np.zeros(3), scores, 1)])
    assert [row.rank_interval for row in rows] == [(1, 1), (2, 2), (3, 3)]
    assert np.ptp(rows[1].R_interval) < 0.25


def test_a_paired_interval_is_close_to_the_t_interval_on_ample_data():
    scores = simulate(np.random.default_rng(0), np.array([0.4, 0.3]), 2000, 5)
    bounds = difference_bounds(Scores.exact(scores))
    np.testing.assert_allclose([-bounds[1, 0], bounds[0, 1]], stats.ttest_rel(*scores).confidence_interval(), atol=5e-4)


@pytest.mark.parametrize(("paired", "oracle"), [(True, stats.ttest_rel), (False, stats.ttest_ind)])
def test_without_sample_noise_an_effect_has_the_t_interval(paired, oracle):
    first, second = np.array([0.2, 0.31, 0.25, 0.4]), np.array([0.18, 0.22, 0.24, 0.27])
    scores = (Scores.exact(np.repeat(rates[:, None], 100_000, 1)) for rates in (first, second))
    expected = oracle(first, second, **({} if paired else {"equal_var": False})).confidence_interval()
    np.testing.assert_allclose(effect_interval(*scores, paired=paired, alpha=0.05), expected, atol=1e-4)


def simulated_effects(generator, base, shift, seeds, paired, attacks, spread=0.15):
    """Two groups whose seeds vary on the probit scale, the second shifted by `shift`."""
    starts = [str(seed) for seed in range(seeds)] * 2 if paired else list(map(str, range(2 * seeds)))
    scores = {}
    for attack in range(attacks):
        luck = generator.normal(size=2 * seeds)
        if paired:
            luck = 0.95 * np.tile(generator.normal(size=seeds), 2) + (1 - 0.95**2) ** 0.5 * luck
        rates = ndtr(ndtri(base) + spread * luck + np.repeat([0, shift], seeds))
        scores[str(attack)] = Scores.exact(simulate(generator, rates, 500))
    groups = {"a": list(range(seeds)), "b": list(range(seeds, 2 * seeds))}
    truth = np.subtract(*ndtr((ndtri(base) + np.array([0, shift])) / np.hypot(1, spread)))
    return effect_rows(groups, starts, scores), truth


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("base", "shift", "seeds"),
    matrix([(0.25, 0.5, 3), (0.25, 0, 2), (0.25, 0, 5), (0.998, -0.3, 3)], quick=[(0.25, 0.5, 3)]),
)
def test_effects_are_covered(base, shift, seeds, paired):
    generator = np.random.default_rng(0)
    draws = (simulated_effects(generator, base, shift, seeds, paired, 1) for _ in range(TRIALS))
    assert np.mean([rows[0].interval[0] <= truth <= rows[0].interval[1] for rows, truth in draws]) >= 0.93


@pytest.mark.parametrize("paired", matrix([True, False], quick=[True]))
def test_identical_groups_are_rarely_called_different_under_any_of_three_attacks(paired):
    generator = np.random.default_rng(0)
    draws = (simulated_effects(generator, 0.25, 0, 3, paired, 3)[0] for _ in range(TRIALS))
    assert np.mean([any(row.differs for row in rows) for rows in draws]) <= 0.05


@pytest.mark.parametrize(("paired", "shift"), [(True, 0.3), (False, 0.6)])
def test_a_planted_effect_is_found(paired, shift):
    generator = np.random.default_rng(0)
    rows = [simulated_effects(generator, 0.25, shift, 5, paired, 3)[0][0] for _ in range(200)]
    assert np.mean([row.differs and row.effect.value < 0 for row in rows]) >= 0.9
    assert {row.paired for row in rows} == {paired}


def test_twins_do_not_count_as_seeds():
    scores = Scores.exact(simulate(np.random.default_rng(0), np.array([0.2] * 3 + [0.5] * 3), 1000))
    (row,) = effect_rows({"a": [0, 1, 2], "b": [3, 4, 5]}, list("xxxyyy"), {"fgsm": scores})
    assert (row.seeds, row.interval, row.differs) == ((1, 1), None, False)


@pytest.mark.parametrize("accuracy", [0.7, 0.999])
def test_at_the_margin_the_gate_rarely_decides(accuracy):
    generator = np.random.default_rng(0)
    draws = (simulate(generator, np.array([accuracy, accuracy - 0.02]), 500) for _ in range(TRIALS))
    verdicts = [check("", Scores.exact(scores), 0.02, 1).verdict for scores in draws]
    assert max(verdicts.count("pass"), verdicts.count("fail")) <= 0.05 * TRIALS


@pytest.mark.parametrize("samples", [5, 10, 15, 20, 30])
def test_on_few_samples_too_by_enumeration(samples):
    positions = np.arange(samples)
    counts = [(lost, won, samples - lost - won) for lost in range(samples + 1) for won in range(samples + 1 - lost)]
    pairs = (
        Scores.exact([positions < lost, (lost <= positions) & (positions < lost + won)]) for lost, won, _ in counts
    )
    low, high = np.array([check("", scores, 0, 1).interval for scores in pairs]).T
    for drop, share in itertools.product(np.arange(0.01, 0.5, 0.01), np.linspace(1e-9, 0.99, 10)):
        won = share * (1 - drop) / 2
        chances = stats.multinomial.pmf(counts, samples, [won + drop, won, 1 - 2 * won - drop])
        assert max(chances @ (high <= drop), chances @ (low > drop)) <= 0.05
