"""The built-in defences, the attacks that adapt to them, and hardened training."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.pgd import PGD
from harness.domains.image.models.defences import defended
from harness.domains.settings import DefenceSettings
from harness.models.classifier import Classifier
from harness.protocol.verify import DRAWS, predict
from harness.training.frameworks import FRAMEWORKS, load_framework
from harness.training.loop import fit
from tests.attacks.helpers import every_framework
from tests.planted import RECIPE
from tests.support import (
    assert_same_trials,
    attacked,
    broken,
    matrix,
    tensors,
)


def seen_by_the_network(defence, inputs):
    return defended(Classifier(lambda batch: batch.flatten(1)), defence).logits(inputs).view_as(inputs)


def test_preprocessing_does_what_it_says(digits):
    inputs = tensors(digits.test, np.arange(0, 1000, 10))[0]
    assert torch.equal(seen_by_the_network(DefenceSettings(bits=1), inputs), (inputs > 0.5).float())
    file = io.BytesIO()
    Image.fromarray(digits.test.pixels[0, 0]).save(file, "JPEG", quality=20)
    np.testing.assert_allclose(
        seen_by_the_network(DefenceSettings(jpeg=20), inputs)[0, 0] * 255, Image.open(file), atol=1e-4
    )
    colour = torch.tensor([1.0, 0.5, 0.0]).view(1, 3, 1, 1).repeat(2, 1, 8, 8)
    torch.testing.assert_close(seen_by_the_network(DefenceSettings(jpeg=90), colour), colour, atol=0.02, rtol=0)
    torch.manual_seed(0)
    assert seen_by_the_network(DefenceSettings(noise=0.1), inputs * 0 + 0.5).std() == pytest.approx(0.1, rel=0.02)
    areas = seen_by_the_network(DefenceSettings(resize=0.5), inputs * 0 + 1).mean((1, 2, 3))
    assert 0.23 < areas.min() < 0.3 and 0.9 < areas.max() <= 1


def test_a_random_model_is_judged_by_the_majority_of_its_draws():
    coin = Classifier(lambda inputs: torch.stack([torch.rand(len(inputs)), inputs.flatten()], 1), random=True)
    torch.manual_seed(0)
    predictions, *_ = predict(coin, torch.full((4000, 1, 1, 1), 0.3), torch.zeros(4000, dtype=torch.long))
    assert predictions.float().mean() == pytest.approx(stats.binom.sf(DRAWS // 2, DRAWS, 0.3), abs=0.015)


@every_framework
@pytest.mark.parametrize("defence", [DefenceSettings(bits=3), DefenceSettings(jpeg=75)], ids=["bits", "jpeg"])
def test_bpda_sees_through_a_step_without_gradient(any_framework_model, digits, defence):
    model = defended(any_framework_model, defence)
    naive, adaptive = (attacked(model, PGD(bpda=bpda), digits.test, [0.2]) for bpda in (False, True))
    assert broken(naive, 0.2).mean() < 0.2 and broken(adaptive, 0.2).mean() > 0.6


def test_eot_beats_single_draws_and_a_random_model_is_repeatable(model, digits):
    noisy = defended(model, DefenceSettings(noise=0.4))
    naive, adaptive = (attacked(noisy, FGSM(eot=eot), digits.test, [0.15], samples=200, random=True) for eot in (1, 10))
    assert broken(adaptive, 0.15).mean() > broken(naive, 0.15).mean() + 0.05 and not adaptive.deterministic

    attack, options = PGD(steps=3, eot=2), {"samples": 40, "repeats": 2, "random": True}
    small = attacked(noisy, attack, digits.test, [0.2], random=True)
    whole = attacked(noisy, attack, digits.test, [0.1, 0.2], **options)
    assert_same_trials(
        whole, attacked(replace(noisy, batch_size=7), attack, digits.test, [0.1, 0.2], known=small, **options)
    )


@pytest.mark.parametrize("framework", matrix(FRAMEWORKS, quick=["torch"]))
def test_hardened_training_buys_robustness(framework, lenet, model, digits):
    def retrained(**hardening):
        recipe = RECIPE.model_copy(update={"lr": 0.003, **hardening})
        trainer = load_framework(framework).trainer(*lenet, recipe, "cpu")
        fit(trainer, digits.train, recipe, 0, "hardening")
        return load_framework("torch").classifier(lenet[0], trainer.weights(), "cpu")

    def accuracy_in_noise(classifier):
        return attacked(
            defended(classifier, DefenceSettings(noise=0.6)), FGSM(), digits.test, [], samples="all"
        ).correct.mean()

    plain, hardened = (
        attacked(classifier, PGD(), digits.test, [0.15], samples=100)
        for classifier in (model, retrained(pgd_eps=0.2, pgd_steps=3))
    )
    assert broken(hardened, 0.15).mean() < broken(plain, 0.15).mean() - 0.25
    assert accuracy_in_noise(retrained(noise=0.6)) > accuracy_in_noise(model) + 0.05
