"""The protocol's own verdict on an input, whatever the attack believes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.base import Attack, AttackBatch, Certificates, Proposal, distances
from harness.core.budgets import UNBUDGETED, within
from harness.core.outcomes import NO_PREDICTION, TRIAL, Cause, Records, Status
from harness.models.classifier import Classifier
from harness.models.goals import met

# A random model is judged by the majority of this many draws, so that neither side wins by luck.
DRAWS = 11


def predict(model: Classifier, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Predictions and their confidence. Logits that are not finite make no prediction.

    A random model predicts the label if most draws do, and otherwise its most frequent mistake.
    """
    logits = torch.stack([model.logits(inputs) for _ in range(DRAWS if model.random else 1)])
    # Foreign data may have labels that the model has no output for.
    labels = labels.clamp_max(logits.shape[2] - 1)
    votes = torch.nn.functional.one_hot(logits.argmax(2), logits.shape[2]).sum(0)
    right = 2 * votes.gather(1, labels[:, None])[:, 0] > len(logits)
    predictions = labels.where(right, votes.scatter(1, labels[:, None], -1).argmax(1))
    confidence = logits.softmax(2).mean(0).gather(1, predictions[:, None])[:, 0]
    return predictions.where(logits.isfinite().all(2).all(0), NO_PREDICTION), confidence


def verify(model: Classifier, targets: AttackBatch, proposal: Proposal, attack: Attack, budget: float) -> Records:
    """One trial per row, from a fresh forward pass."""
    traits = attack.traits
    predictions, confidence = predict(model, proposal.inputs, targets.labels)
    trials = np.zeros(len(targets), TRIAL)
    trials["prediction"], trials["confidence"] = predictions.cpu().numpy(), confidence.cpu().numpy()
    trials["queries"] = torch.as_tensor(proposal.queries).cpu().numpy()
    if traits.norm == "severity":
        distance = np.full(len(targets), budget)
    else:
        distance = distances(proposal.inputs, targets.inputs, traits.norm).cpu().numpy()

    pixels = proposal.inputs.flatten(1)
    invalid = {
        Cause.OUT_OF_RANGE: ~((pixels.amin(1) >= 0) & (pixels.amax(1) <= 1)).cpu().numpy(),
        Cause.OVER_BUDGET: ~within(distance, UNBUDGETED if traits.minimises else budget),
        Cause.TOO_MANY_QUERIES: trials["queries"] > (traits.method.query_limit or np.inf),
        Cause.NAN_OUTPUT: trials["prediction"] == NO_PREDICTION,
    }
    adversarial = ~np.any(list(invalid.values()), axis=0) & met(predictions, targets.goals).cpu().numpy()
    trials["distance"] = np.where(adversarial, distance, np.inf)
    broken = within(trials["distance"], budget)

    # The first cause that applies is recorded: a NaN gradient, for one, also makes an input invalid.
    failures = {
        Cause.NO_START: _per_row(proposal.no_start, targets),
        Cause.NO_GRADIENT: _per_row(proposal.no_gradient, targets),
        **invalid,
        Cause.UNCONFIRMED: _per_row(proposal.claimed, targets) & ~adversarial,
    }
    trials["cause"] = np.select([rows & ~broken for rows in failures.values()], list(failures), Cause.NONE)
    trials["status"] = np.select([broken, trials["cause"] != Cause.NONE], [Status.BROKEN, Status.FAILED], Status.HELD)
    return trials


def _per_row(flags: Tensor | bool, targets: AttackBatch) -> NDArray[np.bool_]:
    return np.broadcast_to(torch.as_tensor(flags).cpu().numpy(), len(targets))


def certified(targets: AttackBatch, certificates: Certificates) -> Records:
    """`distance` is the radius within which the label is certified, so a sample holds at any smaller budget."""
    trials = np.zeros(len(targets), TRIAL)
    trials["prediction"], trials["confidence"] = certificates.predictions, certificates.bounds
    right = certificates.predictions == targets.labels.cpu().numpy()
    trials["distance"], trials["queries"] = certificates.radii * right, certificates.queries
    trials["status"] = np.where(right, Status.HELD, Status.BROKEN)
    # Once another class is certified, no vote that was lost could have changed the result.
    undecided = right | (certificates.predictions == NO_PREDICTION)
    trials["cause"] = np.where(certificates.nan_draws & undecided, Cause.NAN_OUTPUT, Cause.NONE)
    return trials
