"""What stored predictions say of each sample, where outputs that are not finite say nothing."""

import numpy as np
from numpy.typing import NDArray

from harness.core.outcomes import NO_PREDICTION, Cause, Records, Status
from harness.stats.intervals import Scores


def unanswered(answers: Records) -> NDArray[np.bool_]:
    """Mark the samples or trials without an answer. A failed try's prediction is not the one that was sought."""
    missing = answers["prediction"] == NO_PREDICTION
    if "status" in (answers.dtype.names or ()):
        return missing | (answers["status"] == Status.FAILED) | (answers["cause"] == Cause.UNCHANGED)
    return missing


def right_answers(answers: Records, labels: Records) -> Scores:
    return Scores.unless(answers["prediction"] == labels, unanswered(answers))


def false_positives(harmless: Records, label: int) -> Scores:
    """Score whether each harmless sample was given the evaded class."""
    return Scores.unless(harmless["prediction"] == label, unanswered(harmless))


def wrong_answers(answers: Records, labels: Records) -> Scores:
    return Scores.unless(answers["prediction"] != labels, unanswered(answers))


def same_answers(trials: Records, clean: Records) -> Scores:
    """Score whether each trial has the clean prediction, for the samples that have a paraphrase."""
    tried = trials["queries"] > 0
    trials, clean = trials[tried], clean[: len(tried)][tried]
    unknown = unanswered(trials) | unanswered(clean)
    return Scores.unless(trials["prediction"] == clean["prediction"], unknown)


def confidences(answers: Records) -> Scores:
    return Scores.unless(answers["confidence"].astype(float), unanswered(answers))


def certified_at(trials: Records, clean: Records, radius: float) -> Scores:
    """NaN draws vote for no class, so a certificate holds in spite of them but might have been larger."""
    certified = (trials["status"] == Status.HELD) & (trials["distance"] >= radius)
    return Scores.unless(certified, ~certified & _had_nan_draws(trials, clean))


def abstentions(trials: Records, clean: Records) -> Scores:
    abstained = trials["prediction"] == NO_PREDICTION
    return Scores.unless(abstained, abstained & _had_nan_draws(trials, clean))


def _had_nan_draws(trials: Records, clean: Records) -> NDArray[np.bool_]:
    """Trials of format 1 have no cause. There, an abstention on a sample with NaN outputs is put down to those."""
    suspected = (trials["prediction"] == NO_PREDICTION) & unanswered(clean[: len(trials)])
    return (trials["cause"] == Cause.NAN_OUTPUT) | suspected
