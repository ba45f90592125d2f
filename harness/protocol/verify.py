"""The protocol's own verdict on an input, whatever the attack believes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.base import Proposal, Targets, Traits, distances
from harness.budgets import UNBUDGETED, within
from harness.models.classifier import Classifier
from harness.protocol.outcomes import NO_PREDICTION, TRIAL, Records, Status


def predict(model: Classifier, inputs: Tensor) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Labels and their confidence. Logits that are not finite make no prediction."""
    logits = model.logits(inputs)
    predictions = logits.argmax(1).where(logits.isfinite().all(1), NO_PREDICTION)
    return predictions.cpu().numpy(), logits.softmax(1).amax(1).cpu().numpy()


def verify(model: Classifier, targets: Targets, proposal: Proposal, traits: Traits, budget: float) -> Records:
    """One trial per row, from a fresh forward pass."""
    trials = np.zeros(len(targets), TRIAL)
    trials["prediction"], trials["confidence"] = predict(model, proposal.inputs)
    trials["queries"] = torch.as_tensor(proposal.queries).cpu().numpy()
    distance = distances(proposal.inputs, targets.inputs, traits.norm).cpu().numpy()

    pixels = proposal.inputs.flatten(1)
    valid = ((pixels.amin(1) >= 0) & (pixels.amax(1) <= 1)).cpu().numpy()
    valid &= trials["prediction"] != NO_PREDICTION
    valid &= within(distance, UNBUDGETED if traits.minimises else budget)
    adversarial = valid & (trials["prediction"] != targets.labels.cpu().numpy())
    # An attack that breaks the rules has not tested the model either.
    failed = ~adversarial & (~valid | torch.as_tensor(proposal.inconclusive).cpu().numpy())

    trials["distance"] = np.where(adversarial, distance, np.inf)
    trials["status"] = np.select(
        [within(trials["distance"], budget), failed], [Status.BROKEN, Status.FAILED], Status.HELD
    )
    return trials
