"""Under `evade`, the false-positive rates of models and groups, which a lead in recall must not be owed to."""

from collections.abc import Sequence

import numpy as np

from harness.analysis.select.evidence import Evidence
from harness.stats.false_positives import FalsePositiveTests, Target, false_positive_tests
from harness.stats.intervals import Scores
from harness.store.records.models import StoredModel


def false_positives_of(evidence: Evidence, units: Sequence[Sequence[int]]) -> FalsePositiveTests | None:
    """Test each pair of units, which list their models' indices. None without `evade`.

    A group is judged by what its models flag. An interval over its few seeds would excuse almost any rate.
    """
    if not evidence.evaded:
        return None
    flagged = evidence.flagged
    means = Scores(*(np.array([bound[list(unit)].mean(0) for unit in units]) for bound in (flagged.low, flagged.high)))
    targets = [{target_of(evidence.models[index], evidence) for index in unit} for unit in units]
    return false_positive_tests(means, [each.pop() if len(each) == 1 else None for each in targets])


def target_of(model: StoredModel, evidence: Evidence) -> Target | None:
    """Return the rate at which the model was set to flag the evaded class, if it was."""
    interface, evaded = model.spec.interface, evidence.evaded
    if not (interface.false_positive_rate and evaded and interface.flagged_classes == evaded.classes):
        return None
    return Target(interface.false_positive_rate, model.facts["threshold_samples"], interface.chosen_on or "")
