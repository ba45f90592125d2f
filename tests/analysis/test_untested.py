"""Samples that an attack or a corruption could not change, against the same job without them."""

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness.stats.calibration import calibration
from harness.stats.intervals import Scores
from harness.stats.ordering import mean_over_attacks, paired_order
from harness.stats.untested import Changed
from tests.analysis.helpers import only, refused

SIZE = 120
# Every third image is black, which neither `dim` nor a loss of contrast changes.
IS_BLACK = np.arange(SIZE) % 3 == 0
IMAGES = (np.random.default_rng(0).random((SIZE, 1, 8, 8)) * np.linspace(0.2, 1, SIZE)[:, None, None, None]).round(1)
IMAGES = np.where(IS_BLACK[:, None, None, None], 0, IMAGES).astype(np.float32)
LABELS = (IMAGES.max((1, 2, 3)) > 0.55).astype(int)
QUICK = {"repeats": 1, "samples": "all", "attack_settings": {"norm": "linf"}}


class Brightest(nn.Module):
    def __init__(self, cut=0.55):
        super().__init__()
        self.register_buffer("cut", torch.tensor(cut))

    def forward(self, images):
        margin = images.flatten(1).amax(1) - self.cut
        return torch.stack([-margin, margin], 1)


def dim(model, inputs, labels, eps):
    return inputs * (1 - eps)


def identity(model, inputs, labels, eps):
    return inputs


def survives_dimming(cut=0.55):
    return (IMAGES.max((1, 2, 3)) * 0.7 > cut) == LABELS


def test_a_result_is_that_of_the_samples_that_were_changed():
    result = harness.evaluate(Brightest(), IMAGES, LABELS, attack=dim, eps=0.3, **QUICK)
    held = survives_dimming()[~IS_BLACK].mean()
    assert 0 < held < 1 and result.robust_accuracy_bounds == pytest.approx((held, held))
    assert result.success_rate_bounds == pytest.approx((1 - held, 1 - held))
    assert result.samples_left_out == 40 and any("could not change 40 of 120" in note for note in result.notes)
    assert sorted(result.outcomes.query("cause == 'unchanged'")["sample"]) == np.flatnonzero(IS_BLACK).tolist()


def test_clean_errors_keep_their_weight():
    # Three quarters of the images are black, but for a fifth of all, which a bright pixel makes wrong.
    images = np.where((np.arange(100) < 75)[:, None, None, None], 0, np.full((1, 1, 8, 8), 0.2, np.float32))
    images[::5, 0, 0, 0] = 0.9
    result = harness.evaluate(Brightest(), images, np.zeros(100, int), attack=dim, eps=0.3, min_accuracy=0, **QUICK)
    assert (result.samples_left_out, result.clean_accuracy, result.robust_accuracy) == (60, 0.8, 0.8)


def test_one_step_that_the_bounds_undo_tests_nothing():
    # The step goes towards a darker image, which a black one cannot become.
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    model[1].weight.data = torch.tensor([[1.0], [0]]).repeat(1, 64)
    model[1].bias.data = torch.tensor([1.0, 0])
    result = harness.evaluate(model, IMAGES, np.zeros(SIZE, int), attack="fgsm@0.1", min_accuracy=0)
    assert result.samples_left_out == IS_BLACK.sum()


def test_an_attack_that_changes_nothing_is_refused():
    with refused("left all 120 samples unchanged", "return the changed inputs"):
        harness.evaluate(Brightest(), IMAGES, LABELS, attack=identity, eps=0.3, **QUICK)


@pytest.mark.parametrize("rows_per_call", [1, 7, SIZE])
def test_a_search_that_gives_up_has_tested_the_samples_that_it_changed(rows_per_call):
    def gives_up(model, inputs, labels, eps):
        for part in inputs.split(rows_per_call):
            model(part * 0.99)
        return inputs

    result = harness.evaluate(Brightest(), IMAGES, LABELS, attack=gives_up, eps=0.3, **QUICK)
    assert (result.samples_left_out, result.robust_accuracy) == (40, 1)


def test_every_figure_of_a_comparison_is_that_of_the_samples_that_were_changed():
    models = {"low": Brightest(0.52), "high": Brightest(0.58)}
    whole, changed = (
        harness.sweep(models, IMAGES[rows], LABELS[rows], attacks=[dim], eps=0.3, **QUICK)
        for rows in (slice(None), ~IS_BLACK)
    )
    for name, prefixes in {
        "rates": ("success_rate", "attack_failed_rate", "P"),
        "worst_case": "robust_accuracy",
        "classes": "robust_accuracy",
        "curves": "model",
    }.items():
        figures = [getattr(comparison, name) for comparison in (whole, changed)]
        columns = [column for column in figures[0] if column.startswith(prefixes)]
        assert columns and figures[0][columns].equals(figures[1][columns]), name
    rows = [only(report.to_dict()["metrics"], model="high", budget=0.3) for report in (whole, changed)]
    assert {key for key in rows[0] if rows[0][key] != rows[1][key]} == {"clean_accuracy_interval"}
    assert any("could not change 40 of 120" in note for note in whole.notes)


def test_the_card_says_how_many_samples_its_answer_is_on():
    card = harness.card(Brightest(), IMAGES, LABELS, attacks=[dim], eps=0.3, **QUICK)
    held = survives_dimming()[~IS_BLACK].mean()
    assert f"it gets at most {held:.1%} [" in card.markdown and "of 80 images right" in card.markdown
    assert "could not change the rest of the 120 images" in card.markdown


def test_the_gate_judges_the_samples_that_were_changed():
    gate = harness.gate(Brightest(0.52), Brightest(0.58), IMAGES, LABELS, attacks=[dim], eps=0.3, max_drop=0.5, **QUICK)
    expected = [survives_dimming(cut)[~IS_BLACK].mean() for cut in (0.52, 0.58)]
    assert gate.checks.loc[1, ["baseline", "candidate"]].tolist() == pytest.approx(expected) and gate.passed


def test_one_attack_that_tests_a_sample_brings_it_into_the_worst_case():
    def lighten(model, inputs, labels, eps):
        return (inputs + 0.01).clamp(0, 1)

    card = harness.sweep([Brightest()], IMAGES, LABELS, attacks=[dim, lighten], eps=0.3, **QUICK)
    (case,) = card.to_dict()["worst_case"]
    assert case["robust_accuracy_bounds"] == pytest.approx([survives_dimming().mean()] * 2)
    assert card.rates["success_rate"].tolist() == pytest.approx([1 - survives_dimming()[~IS_BLACK].mean(), 0])


def test_a_corruption_leaves_out_the_images_that_it_cannot_change():
    images, labels = (np.concatenate([values[~IS_BLACK], values[IS_BLACK]]) for values in (IMAGES, LABELS))
    # Clean errors that cannot be changed are left out too.
    labels[-10:] = 1
    whole, changed = (
        harness.sweep([Brightest()], images[rows], labels[rows], attacks=["corruption.contrast"]).to_dict()
        for rows in (slice(None), slice(80))
    )
    for key in ("error_by_severity", "error", "error_interval"):
        assert whole["corruptions"][0][key] == pytest.approx(changed["corruptions"][0][key])
    corrupted = [only(report["calibration"], condition="corrupted (generated)") for report in (whole, changed)]
    for key in ("ece", "accuracy", "bin_share"):
        assert corrupted[0][key] == pytest.approx(corrupted[1][key])


def test_among_all_the_corruptions_one_that_changes_nothing_is_skipped():
    flat = np.ones((20, 1, 8, 8), np.float32) * (np.arange(20) % 2)[:, None, None, None]
    options = {"min_accuracy": 0, "samples": 20}
    with refused("corruption.contrast", "left all 20 samples unchanged"):
        harness.sweep([Brightest()], flat, np.arange(20) % 2, attacks=["corruption.contrast"], **options)
    kinds = harness.sweep([Brightest()], flat, np.arange(20) % 2, attacks=["corruption"], **options).corruptions
    assert "gaussian_noise" in set(kinds["corruption"]) and "contrast" not in set(kinds["corruption"])


def test_an_attack_of_foolbox_that_changes_nothing_is_refused():
    attack = "foolbox.LinfBasicIterativeAttack"
    with refused("left all 120 samples unchanged"):
        harness.evaluate(Brightest(), IMAGES, LABELS, attack=attack, eps=0.1, attack_settings={"options": {"steps": 0}})


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_an_attack_on_few_samples_makes_no_false_verdict(share):
    rng = np.random.default_rng(0)
    among = np.arange(200) < share * 200
    claims = []
    for _ in range(1000):
        few, many = rng.random((2, among.sum())) < 0.5, rng.random((2, 200)) < 0.02
        attacks = [Scores(1.0 * few, 1.0 * few, among), Scores.exact(many)]
        np.testing.assert_allclose(mean_over_attacks(attacks).low.mean(1), (few.mean(1) + many.mean(1)) / 2)
        claims.append(paired_order(attacks).better.any())
    assert np.mean(claims) <= 0.05


def test_weighted_scores_have_the_mean_and_the_noise_of_those_that_count():
    rng = np.random.default_rng(0)
    values, counts = rng.random((3, 200)), rng.random((3, 200)) < [[0.1], [0.5], [1]]
    weighted = Changed(counts).weighted(Scores.exact(values)).low
    for row, kept in zip(weighted, (row[mask] for row, mask in zip(values, counts, strict=True)), strict=True):
        assert (row.mean(), row.var() / len(row)) == pytest.approx((kept.mean(), kept.var() / len(kept)))
    correct = rng.random(200) < 0.7
    alone = calibration(values[1, counts[1]], correct[counts[1]])
    assert calibration(values[1], correct, counted=counts[1]).ece == pytest.approx(alone.ece)
