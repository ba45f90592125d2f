"""Which accuracies show that a model does not fit its data."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

import harness
from harness import HarnessError
from harness.attacks.probe import NEAR_CHANCE, near_chance
from harness.core.outcomes import SAMPLE


def filtered(caught, bad, good=0):
    texts = [f"{'spam' if index < caught else 'offer'} {index}" for index in range(bad)] + ["hello"] * good

    def score(batch):
        return np.array([0.9 if "spam" in text else 0.1 for text in batch])

    labels = [1] * bad + [0] * good
    return harness.evaluate(score, texts, labels, attack="characters:queries=2", data_settings={"encoder": "none"})


@pytest.mark.parametrize(("caught", "good"), [(30, 0), (6, 0), (30, 2)])
def test_on_mostly_one_class_accuracy_is_a_recall(caught, good):
    assert filtered(caught, 60, good).clean_accuracy == pytest.approx((caught + good) / (60 + good))


@pytest.mark.parametrize("good", [0, 60, 200])
def test_a_filter_that_catches_nothing_is_refused(good):
    with pytest.raises(HarnessError, match="near chance"):
        filtered(0, 60, good)


def test_a_filter_that_misses_a_rare_class_is_told_so():
    with pytest.raises(
        HarnessError, match=r"0 of 6 samples of the class 1 right, so its accuracy of 97%.*min_accuracy=0"
    ):
        filtered(0, 6, 194)


def test_chance_is_cohens_kappa_with_samples_or_classes_weighted_alike():
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        samples = np.zeros(80, SAMPLE)
        samples["label"] = labels = generator.choice(3, 80, p=[0.7, 0.2, 0.1])
        samples["prediction"] = np.where(generator.random(80) < 0.15, labels, generator.integers(0, 4, 80))
        weights = (None, 1 / np.bincount(labels)[labels])
        kappa = max(cohen_kappa_score(labels, samples["prediction"], sample_weight=each) for each in weights)
        verdicts.append(near_chance(samples))
        assert verdicts[-1] == (kappa < NEAR_CHANCE)
    assert 0 < sum(verdicts) < 100
