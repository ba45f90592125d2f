"""On imbalanced data without `evade`: the rare class's own figures, which the accuracy over all samples hides."""

from dataclasses import dataclass
from typing import Annotated

from harness.analysis.json_keys import JsonKey
from harness.analysis.rank.pools import Accuracy
from harness.core.dataset import class_name
from harness.stats.estimates import Estimate, NoEstimate
from harness.stats.rare_classes import class_figures, rarest


@dataclass(frozen=True)
class RareClassRow:
    model: str
    label: Annotated[int, JsonKey("class")]
    # As `evade` takes it.
    class_name: str
    threat: str
    samples: int
    recall: Estimate | NoEstimate
    robust_recall: Estimate | NoEstimate
    is_worst_case: bool
    false_positive_rate: Estimate | NoEstimate


def rare_class_rows(accuracy: Accuracy) -> list[RareClassRow]:
    evidence, rows = accuracy.evidence, []
    for label in rarest(evidence.rare_classes):
        for index, model in enumerate(evidence.models):
            held = {pool.name: (pool.survived[index], pool.counted) for pool in accuracy.pools}
            figures = class_figures(evidence.clean[index][: evidence.prefix], label, held)
            rows += [
                RareClassRow(
                    model=model.name,
                    label=label,
                    class_name=class_name(evidence.class_names, label),
                    threat=pool.name,
                    samples=figures.samples,
                    recall=figures.recall,
                    robust_recall=figures.robust_recall[pool.name],
                    is_worst_case=pool.is_worst_case(model),
                    false_positive_rate=figures.false_positive_rate,
                )
                for pool in accuracy.pools
            ]
    return rows
