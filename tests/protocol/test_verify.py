import numpy as np
import pytest
import torch

from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.wrappers.foolbox import Foolbox
from harness.core.outcomes import Cause, Status
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.models.classifier import Classifier
from harness.protocol.batch import Proposal
from harness.protocol.verify import verify
from harness.stats.summary import summarise
from tests.support import attacked, targets_of


def test_verification_does_not_trust_the_attack():
    def logits(inputs):
        score = inputs[:, 0, 0, 0] - 0.55
        return torch.stack([-score, score], 1).where(inputs[:, 0, 0, 1:] != 0.45, torch.nan)

    cases = {
        (0.6, 0.5): (Status.BROKEN, Cause.NONE),
        (0.6000005, 0.5): (Status.BROKEN, Cause.NONE),
        (0.54, 0.5): (Status.HELD, Cause.NONE),
        (0.601, 0.5): (Status.FAILED, Cause.OVER_BUDGET),
        (0.6, 0.45): (Status.FAILED, Cause.NAN_OUTPUT),
        (np.nan, 0.5): (Status.FAILED, Cause.OUT_OF_RANGE),
        (0.6, 1.01): (Status.FAILED, Cause.OUT_OF_RANGE),  # though within the budget of its original
    }
    proposed = torch.tensor(list(cases)).view(-1, 1, 1, 2)
    originals = torch.full_like(proposed, 0.5)
    originals[-1, 0, 0, 1] = 1
    batch = targets_of(originals, torch.zeros(len(cases), dtype=torch.long), originals)
    trials = verify(Classifier(logits), batch, Proposal(proposed, 1), FGSM().traits, 0.1)
    assert trials[["status", "cause"]].tolist() == list(cases.values())
    greedy = verify(Classifier(logits), batch, Proposal(originals, 6), SinglePixel(queries=5).traits, 1.0)
    assert (greedy["cause"] == Cause.TOO_MANY_QUERIES).all()
    mistaken = verify(Classifier(logits), batch, Proposal(proposed, 1, claimed=True), FGSM().traits, 0.1)
    assert mistaken["cause"][:3].tolist() == [Cause.NONE, Cause.NONE, Cause.UNCONFIRMED]


@pytest.mark.parametrize("attack", [FGSM(), Foolbox(name="FGSM")], ids=["ours", "wrapped"])
@pytest.mark.parametrize("gradient", [0.0, np.nan])
def test_useless_gradients_are_neither_success_nor_robustness(model, digits, attack, gradient):
    def masked(inputs):
        inputs = inputs + 0
        if inputs.requires_grad:
            inputs.register_hook(lambda real: torch.full_like(real, gradient))
        return model(inputs)

    summary = summarise(attacked(Classifier(masked), attack, digits.test, [0.1]), 0.1, 20, 1)
    assert (summary.success_rate, summary.failed_rate, summary.robust_accuracy) == (0, 1, 0)
