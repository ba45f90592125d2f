"""Randomised smoothing against the true radius of a linear model."""

from scipy.stats import binom

from harness.attacks.proofs.certify import Certify
from harness.core.outcomes import NO_PREDICTION
from tests.support import targets_of


def certificates(model, targets, **settings):
    return next(Certify(sigma=0.1, clip=False, **settings).propose(model, targets, [0.0]))


def test_the_certificate_approaches_the_true_radius_of_a_linear_model(linear):
    model, targets, true_radii = linear(2)
    rough, fine = (certificates(model, targets, draws=draws) for draws in (200, 20_000))
    shortfalls = [true_radii.numpy() - found.radii for found in (rough, fine)]
    assert (shortfalls[1] > 0).all() and shortfalls[1].max() < 0.01 < shortfalls[0].mean()
    assert (fine.predictions == targets.labels.numpy()).all() and (rough.predictions == NO_PREDICTION).any()


def test_the_certificate_exceeds_the_true_radius_no_more_often_than_alpha(linear):
    model, targets, true_radii = linear(2)
    many = targets_of(targets.inputs.repeat(40, 1, 1, 1), targets.labels.repeat(40), targets.inputs)
    found = certificates(model, many, draws=200, selection_draws=16, alpha=0.1)
    misclassified = (found.predictions != NO_PREDICTION) & (found.predictions != many.labels.numpy())
    wrong = (found.radii > true_radii.repeat(40).numpy()) | misclassified
    # Not far below alpha either, or the bound would be needlessly loose.
    assert 0.05 * len(wrong) < wrong.sum() <= binom.ppf(0.999, len(wrong), 0.1)
