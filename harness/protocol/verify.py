"""The protocol's own verdict on an input, whatever the attack believes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from harness.core.budgets import UNBUDGETED, within
from harness.core.outcomes import NO_PREDICTION, Cause, Records, Status, trial_type
from harness.models.classifier import Classifier
from harness.models.multi_label import two_classes
from harness.models.odds import softmax_log_odds
from harness.protocol.batch import AttackBatch, Certificates, Proposal
from harness.protocol.goal import Flip, Misclassify, any_mistake
from harness.protocol.traits import Traits

# A random model is judged by the majority of this many draws, so that neither side wins by luck.
DRAWS = 11


class Predicted(NamedTuple):
    classes: Tensor
    # These two are on the CPU. See `core.outcomes.SAMPLE`.
    log_odds: Tensor
    leads: Tensor
    # For a multi-label model: whether it gives each label.
    given: Tensor | None = None


def predict(model: Classifier, inputs: Tensor, truth: Tensor) -> Predicted:
    """Return the model's answers, given what `Split.truth` gives. Logits that are not finite make no prediction.

    A random model predicts the label if most draws do, and otherwise its most frequent mistake.
    """
    draws = range(DRAWS if model.random else 1)
    if not model.multi_label:
        logits, log_odds = map(torch.stack, zip(*(model.logits_and_log_odds(inputs) for _ in draws), strict=True))
        return _by_vote(logits, log_odds, truth)
    unreduced = replace(model, postprocess=lambda logits: logits)
    leads = torch.stack([unreduced.logits(inputs) for _ in draws])
    goal = any_mistake(truth)
    if isinstance(goal, Flip):
        logits = goal.as_classes(leads)
    else:
        logits = two_classes(leads[..., 1:][..., model.hidden].amax(2))
    predicted = _by_vote(logits, torch.stack(list(map(softmax_log_odds, logits))), goal.classes)
    agreeing = (logits.argmax(2) == predicted.classes).long().argmax(0)
    return predicted._replace(given=(leads[agreeing, torch.arange(len(inputs)), 1:] > 0).cpu())


def _by_vote(logits: Tensor, log_odds: Tensor, labels: Tensor) -> Predicted:
    """Both `logits` and `log_odds` have the draws on their first axis."""
    # Data that is out of distribution may have labels that the model has no output for.
    labels = labels.clamp_max(logits.shape[2] - 1)
    votes = torch.nn.functional.one_hot(logits.argmax(2), logits.shape[2]).sum(0)
    right = 2 * votes.gather(1, labels[:, None])[:, 0] > len(logits)
    predictions = labels.where(right, votes.scatter(1, labels[:, None], -1).argmax(1))
    per_draw = log_odds[:, torch.arange(len(predictions)), predictions.cpu()]
    of_the_mean = logsigmoid(per_draw).logsumexp(0) - logsigmoid(-per_draw).logsumexp(0)
    leads = -torch.stack([Misclassify(labels).margin(draw) for draw in logits]).cpu().median(0).values.float()
    return Predicted(predictions.where(logits.isfinite().all(2).all(0), NO_PREDICTION), of_the_mean, leads)


def verify(model: Classifier, batch: AttackBatch, proposal: Proposal, traits: Traits, budget: float) -> Records:
    """Return one trial per row, from a fresh forward pass.

    Args:
        model: The model itself, not the attack's view of it.
        batch: What the attack was given.
        proposal: What it returned.
        traits: The attack's traits.
        budget: The budget that it ran at.
    """
    inputs, sizes = batch.threat.for_rows(batch.goal, batch.split).apply(batch.inputs, proposal.change, budget)
    predictions, log_odds, leads, given = predict(model, inputs, batch.truth)
    trials = _trials_for(batch)
    if given is not None:
        trials["given"] = given.numpy()
    trials["prediction"] = predictions.cpu().numpy()
    trials["confidence"] = log_odds.sigmoid().numpy()
    trials["lead"] = leads.numpy()
    trials["queries"] = torch.as_tensor(proposal.queries).cpu().numpy()
    trials["first_alarm"] = torch.as_tensor(proposal.first_alarm).cpu().numpy()

    distance = sizes.cpu().numpy()
    invalid = {
        Cause.OUT_OF_RANGE: ~batch.domain.valid(inputs).cpu().numpy(),
        Cause.OVER_BUDGET: ~within(distance, UNBUDGETED if traits.minimises else budget),
        Cause.TOO_MANY_QUERIES: trials["queries"] > (traits.method.query_limit or np.inf),
        Cause.NAN_OUTPUT: trials["prediction"] == NO_PREDICTION,
    }
    adversarial = ~np.any(list(invalid.values()), axis=0) & batch.goal.accepts(predictions).cpu().numpy()
    trials["distance"] = np.where(adversarial, distance, np.inf)
    broken = within(trials["distance"], budget)

    # The first cause that applies is recorded: a NaN gradient, for one, also makes an input invalid.
    failures = {
        Cause.NO_START: _per_row(proposal.no_start, batch),
        Cause.NO_GRADIENT: _per_row(proposal.no_gradient, batch),
        **invalid,
        Cause.UNCONFIRMED: _per_row(proposal.claimed, batch) & ~adversarial,
    }
    causes = np.select(list(failures.values()), list(failures), Cause.NONE)
    if proposal.causes is not None:
        # A failure, such as a zero gradient, is the reason why nothing changed, and must not be left out.
        is_explained = (proposal.causes == Cause.UNCHANGED) & (causes != Cause.NONE)
        causes = np.where((proposal.causes == Cause.NONE) | is_explained, causes, proposal.causes)
    # A corruption also runs on clean errors, and leaves out those that it could not change.
    trials["cause"] = np.where(broken & (causes != Cause.UNCHANGED), Cause.NONE, causes)
    trials["status"] = np.select([broken, trials["cause"] != Cause.NONE], [Status.BROKEN, Status.FAILED], Status.HELD)
    trials["settled"] = _per_row(proposal.settled, batch) & (trials["status"] != Status.FAILED)
    return trials


def _trials_for(batch: AttackBatch) -> Records:
    return np.zeros(len(batch), trial_type(len(batch.split.label_names) if batch.split else 0))


def _per_row(flags: Tensor | bool, batch: AttackBatch) -> NDArray[np.bool_]:
    return np.broadcast_to(torch.as_tensor(flags).cpu().numpy(), len(batch))


def certified(batch: AttackBatch, certificates: Certificates) -> Records:
    """`distance` is the radius within which the label is certified, so a sample holds at any smaller budget."""
    trials = _trials_for(batch)
    trials["prediction"] = certificates.predictions
    trials["confidence"] = certificates.bounds
    right = ~batch.goal.to("cpu").accepts(torch.from_numpy(certificates.predictions)).numpy()
    trials["distance"] = np.where(right, certificates.radii, 0)
    trials["queries"] = certificates.queries
    trials["status"] = np.where(right, Status.HELD, Status.BROKEN)
    # Once another class is certified, no vote that was lost could have changed the result.
    undecided = right | (certificates.predictions == NO_PREDICTION)
    trials["cause"] = np.where(certificates.nan_draws & undecided, Cause.NAN_OUTPUT, Cause.NONE)
    return trials
