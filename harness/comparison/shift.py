"""A model on other data than the compared: the gap in accuracy, and whether its confidence tells foreign data apart."""

from collections.abc import Iterator

import numpy as np

from harness.comparison.evidence import Evidence
from harness.comparison.ranking import Row
from harness.metrics.detection import auroc
from harness.metrics.intervals import estimate
from harness.protocol.order import sample_limit
from harness.protocol.outcomes import Records
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel


def shift_rows(evidence: Evidence) -> list[Row]:
    """The gap is the accuracy on the compared data minus that on the other."""
    rows = []
    for model, home, run, other in _other_data(evidence, foreign=False):
        right = [each["prediction"] == each["label"] for each in (home, other)]
        (first, (first_low, first_high)), (second, (second_low, second_high)) = map(estimate, right)
        gap = first - second
        # Newcombe's interval, which takes the two samples to be independent.
        interval = [
            gap - float(np.hypot(first - first_low, second_high - second)),
            gap + float(np.hypot(first_high - first, second - second_low)),
        ]
        rows.append(
            {
                "model": model.name,
                "dataset": run.dataset,
                "samples": len(other),
                "accuracy": second,
                "accuracy_interval": [second_low, second_high],
                "gap": gap,
                "gap_interval": interval,
            }
        )
    return rows


def detection_rows(evidence: Evidence) -> list[Row]:
    rows = []
    for model, home, run, other in _other_data(evidence, foreign=True):
        familiar, foreign = (np.nan_to_num(each["confidence"]) for each in (home, other))
        area, interval = auroc(familiar, foreign)
        rows.append(
            {
                "model": model.name,
                "dataset": run.dataset,
                "samples": len(other),
                "auroc": area,
                "auroc_interval": list(interval),
                "mean_confidence": float(foreign.mean()),
            }
        )
    return rows


def _other_data(evidence: Evidence, *, foreign: bool) -> Iterator[tuple[StoredModel, Records, Evaluation, Records]]:
    """Per model and dataset: its predictions on the compared data, and its longest run on the other with those."""
    for model, home in zip(evidence.models, evidence.clean, strict=True):
        longest: dict[str, Evaluation] = {}
        for run in sorted(evidence.catalogue.evaluations_of(model), key=lambda run: run.positions):
            if run.data_hash != evidence.first_run.data_hash and (run.attack.role == "foreign") == foreign:
                longest[run.data_hash] = run
        for run in sorted(longest.values(), key=lambda run: run.dataset):
            other = evidence.catalogue.outcomes([run]).samples[: sample_limit(run.protocol.samples, run.test_size)]
            yield model, home[: evidence.samples_wanted], run, other
