"""Whether a model's confidence means what it says: clean, corrupted and attacked."""

from collections.abc import Iterator

from harness.analysis.corruptions import Corruptions
from harness.analysis.evidence import Evidence
from harness.analysis.ranking import Row
from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import Records
from harness.stats.answers import confidences, right_answers, unanswered
from harness.stats.calibration import calibration
from harness.stats.figures import mean_bounds


def calibration_rows(evidence: Evidence, corruptions: Corruptions) -> list[Row]:
    """A model that gives labels alone has no confidence."""
    rows = []
    for index, model in enumerate(evidence.models):
        for condition, answers in (
            _conditions(evidence, corruptions, index) if model.behaviour.access != "labels" else ()
        ):
            labels = evidence.clean[index]["label"][: answers.shape[-1]]
            result = calibration(answers["confidence"], answers["prediction"] == labels, unanswered(answers))
            accuracy, confidence = mean_bounds(right_answers(answers, labels)), mean_bounds(confidences(answers))
            rows.append(
                {
                    "model": model.name,
                    "condition": condition,
                    "samples": answers.shape[-1],
                    "ece": result.ece,
                    "ece_bounds": list(result.bounds),
                    "ece_interval": list(result.interval),
                    "accuracy": accuracy[0],
                    "accuracy_bounds": list(accuracy),
                    "mean_confidence": confidence[0],
                    "mean_confidence_bounds": list(confidence),
                    "bin_confidence": result.confidence.tolist(),
                    "bin_accuracy": result.accuracy.tolist(),
                    "bin_share": result.shares.tolist(),
                }
            )
    return rows


def _conditions(evidence: Evidence, corruptions: Corruptions, index: int) -> Iterator[tuple[str, Records]]:
    yield "clean", evidence.clean[index][: evidence.prefix]
    for edition in corruptions.editions:
        yield f"corrupted ({edition.name})", edition.trials[index].reshape(-1, edition.trials.shape[-1])
    for column in evidence.columns:
        # One that stops at its first success leaves the confidence near the boundary, whatever the model.
        choice = column.choice
        if choice.attack.runs_to_the_end and 0 < choice.budget < UNBUDGETED:
            yield choice.selector, column.outcomes[index].predictions(choice.budget, evidence.prefix)
