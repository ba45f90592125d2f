"""The rare class's own figures, with which a report on imbalanced data opens."""

from collections.abc import Sequence

from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.rare_classes import RareClassRow
from harness.core.commands import evade_key
from harness.core.words import Words
from harness.report.wording.figures import at_most, rate_text, value_text
from harness.stats.estimates import NoEstimate

MOST_MODELS_NAMED = 4


def rare_class_sentences(ranking: StoredRanking, *, with_figures: bool = True) -> list[str]:
    by_class: dict[str, dict[str, list[RareClassRow]]] = {}
    for row in ranking.sections.rare_classes:
        by_class.setdefault(row.class_name, {}).setdefault(row.model, []).append(row)
    sentences = []
    for name, by_model in by_class.items():
        samples = next(iter(by_model.values()))[0].samples
        sentences.append(
            f"The class {name} is a minority ({samples:,} of {ranking.evidence.prefix:,} samples), so the overall "
            f"figures can hide a loss on it. To judge by that class alone, add {evade_key([name])} fill=true."
        )
        if not (samples and with_figures):
            continue
        names = [model.name for model in ranking.models]
        sentences += [f"{model}: {_figures(ranking, by_model[model])}." for model in names[:MOST_MODELS_NAMED]]
        if len(names) > MOST_MODELS_NAMED:
            sentences.append("The JSON has the other models' figures under rare_classes.")
    return sentences


def _figures(ranking: StoredRanking, rows: Sequence[RareClassRow]) -> str:
    """`rows` are those of one model and class."""
    first = rows[0]
    attacked = [
        f"{at_most(row.is_worst_case)}{value_text(row.robust_recall)}% with {ranking.threat_title(row.threat)}"
        for row in rows
        if not isinstance(row.robust_recall, NoEstimate)
    ]
    return (
        f"{Words.of(first.class_name).subject} {value_text(first.recall)}%, under attack "
        f"{' and '.join(attacked) or 'unknown'}, false-positive rate {rate_text(first.false_positive_rate, '%')}"
    )
