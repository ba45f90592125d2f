"""A model on other data than the compared: the gap in accuracy, and whether its confidence tells foreign data apart."""

from collections.abc import Iterator

import numpy as np

from harness.analysis.evidence import Evidence
from harness.analysis.ranking import Row
from harness.core.outcomes import Records
from harness.protocol.order import sample_limit
from harness.stats.answers import confidences, right_answers, unanswered
from harness.stats.detection import auroc
from harness.stats.figures import difference_of, mean_bounds, mean_figure
from harness.stats.summary import unanswered_text
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel


def shift_rows(evidence: Evidence) -> list[Row]:
    """The gap is the accuracy on the compared data minus that on the other."""
    rows = []
    for model, home, run, other in _other_data(evidence, foreign=False):
        first, second = (mean_figure("accuracy", right_answers(data, data["label"])) for data in (home, other))
        low, high = difference_of(first["accuracy_bounds"], second["accuracy_bounds"])
        (first_below, first_above), (second_below, second_above) = (
            np.subtract(figure["accuracy_interval"], figure["accuracy_bounds"]) for figure in (first, second)
        )
        rows.append(
            {
                "model": model.name,
                "dataset": run.dataset,
                "samples": len(other),
                **second,
                "gap": first["accuracy"] - second["accuracy"],
                "gap_bounds": [low, high],
                # Newcombe's interval, which takes the two samples to be independent.
                "gap_interval": [
                    low - float(np.hypot(first_below, second_above)),
                    high + float(np.hypot(first_above, second_below)),
                ],
            }
        )
    return rows


def detection_rows(evidence: Evidence) -> list[Row]:
    rows = []
    for model, home, run, other in _other_data(evidence, foreign=True):
        # Beyond 0 and 1, so that an unknown confidence ties with no known one.
        familiar, foreign = (
            [np.where(unanswered(data), end, data["confidence"]) for end in (-1, 2)] for data in (home, other)
        )
        (worst, worst_interval), (best, best_interval) = auroc(familiar[0], foreign[1]), auroc(familiar[1], foreign[0])
        confidence = mean_bounds(confidences(other))
        rows.append(
            {
                "model": model.name,
                "dataset": run.dataset,
                "samples": len(other),
                "auroc": worst,
                "auroc_bounds": [worst, best],
                "auroc_interval": [worst_interval[0], best_interval[1]],
                "mean_confidence": confidence[0],
                "mean_confidence_bounds": list(confidence),
            }
        )
    return rows


def unanswered_notes(evidence: Evidence) -> list[str]:
    return [
        f"{model.name}: its {unanswered_text(unanswered(other), f'samples of {run.dataset}')}"
        for foreign in (False, True)
        for model, _, run, other in _other_data(evidence, foreign=foreign)
        if unanswered(other).any()
    ]


def _other_data(evidence: Evidence, *, foreign: bool) -> Iterator[tuple[StoredModel, Records, Evaluation, Records]]:
    """Per model and dataset: its predictions on the compared data, and its longest run on the other with those."""
    for model, home in zip(evidence.models, evidence.clean, strict=True):
        longest: dict[str, Evaluation] = {}
        for run in sorted(evidence.catalogue.evaluations_of(model), key=lambda run: run.positions):
            if run.data_hash != evidence.first_run.data_hash and run.attack.role.has_labels != foreign:
                longest[run.data_hash] = run
        for run in sorted(longest.values(), key=lambda run: run.dataset):
            other = evidence.catalogue.outcomes([run]).samples[: sample_limit(run.protocol.samples, run.test_size)]
            yield model, home[: evidence.samples_wanted], run, other
