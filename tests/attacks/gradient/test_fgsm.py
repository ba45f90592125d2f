import numpy as np
import pytest
import torch

from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.wrappers.foolbox import foolbox
from harness.core.outcomes import Status
from harness.models.classifier import Classifier
from tests.attacks.helpers import every_framework
from tests.support import attacked, broken, tensors


@every_framework
def test_fgsm_agrees_with_foolbox_sample_by_sample(any_framework_model, peer, digits):
    budgets = [0.05, 0.1, 0.2, 0.3]
    outcomes = attacked(any_framework_model, FGSM(), digits.test, budgets, samples=400)
    inputs, labels = tensors(digits.test, outcomes.samples["id"][outcomes.correct])
    expected = foolbox.attacks.FGSM()(peer, inputs, labels, epsilons=budgets)[2].numpy()
    unsaturated = outcomes.samples["confidence"][outcomes.correct] < 1 - 1e-5
    assert unsaturated.mean() > 0.9 and 0.05 < expected[1].mean() < 0.95
    for budget, theirs in zip(budgets, expected, strict=True):
        np.testing.assert_array_equal(broken(outcomes, budget)[0, unsaturated], theirs[unsaturated])


def test_fgsm_is_not_blinded_by_large_logits(model, digits):
    scaled = Classifier(lambda inputs: model(inputs) * 1e4)
    plain, large = (attacked(classifier, FGSM(), digits.test, [0.1], samples=400) for classifier in (model, scaled))
    assert not (large.trials[0.1]["status"] == Status.FAILED).any()
    assert broken(large, 0.1).mean() == pytest.approx(broken(plain, 0.1).mean(), abs=0.02)


def test_unbudgeted_fgsm_finds_the_first_of_a_thousand_steps(model, digits):
    outcomes = attacked(model, FGSM(), digits.test, [np.inf])
    trials = outcomes.trials[np.inf][0, outcomes.correct]
    steps = torch.arange(1, 1001)[:, None, None, None] / 1000
    for trial, sample_id in zip(trials[:8], outcomes.samples["id"][outcomes.correct], strict=False):
        image, label = tensors(digits.test, [sample_id])
        loss = torch.nn.functional.cross_entropy(model(image.requires_grad_()).double(), label)
        direction = torch.autograd.grad(loss, image)[0].sign()
        hits = model.logits((image + steps * direction).clamp(0, 1)).argmax(1) != label
        assert trial["distance"] == pytest.approx(steps[hits].min().item() if hits.any() else np.inf, abs=1e-6)
