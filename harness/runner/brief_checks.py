"""One step on a few samples, beside which the full checks on a user's model would take most of the time.

That job alone may do with the brief checks. At anything unusual they raise `NeedsFullChecks`, and the job starts again.
"""

from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import Outcomes, Status
from harness.models.glance import NeedsFullChecks
from harness.runner.request import Case, Request
from harness.store.records.models import revise_model

# From here on, the full checks take about two passes a sample or fewer.
FEW_SAMPLES = 64
# A step along a true gradient may overshoot on this share of the samples. The masking checks warn from about there on.
MOST_STALLED = 0.1


def is_one_step(request: Request | None) -> bool:
    """Return whether the request is for one step along the gradient, at one budget, on data of few samples."""
    if not request or request.force or request.source or len(request.dataset.test) >= FEW_SAMPLES:
        return False
    traits = request.attack.traits
    takes_a_step = traits.role.is_adversarial and traits.access == "gradients" and not request.attack.passes_per_try
    return takes_a_step and traits.deterministic and len(request.budgets) == 1 and UNBUDGETED not in request.budgets


def conclude_brief_checks(case: Case, outcomes: Outcomes) -> None:
    """Learn from the step itself: whether each sample's gradient led anywhere, and how long a pass takes."""
    trials, clean = outcomes.stored(case.request.budgets[0], 1)[0], outcomes.samples
    is_nearer = (trials["lead"] < clean["lead"]) | (trials["confidence"] < clean["confidence"])
    stalled = (trials["status"] == Status.FAILED) | ((trials["status"] == Status.HELD) & ~is_nearer)
    if stalled.sum() > MOST_STALLED * outcomes.correct.sum():
        raise NeedsFullChecks
    model, latency_ms = case.model, 1000 * case.classifier.seconds_per_row
    # A GPU's passes are not waited for.
    if case.classifier.device.type == "cpu" and 0 < latency_ms < model.facts["latency_ms"]:
        revise_model(case.workspace.store, model, model.behaviour, model.facts | {"latency_ms": latency_ms})
