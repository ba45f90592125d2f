"""Which kinds of disguise work on which model, as a table."""

from harness.analysis.comparison import StoredRanking
from harness.report.blocks import Table
from harness.report.wording.figures import estimate_text, in_words, threat_heading
from harness.stats.estimates import Estimate


def kind_table(ranking: StoredRanking) -> Table:
    found = ranking.sections.kinds
    cells = {(row.threat, row.model, row.kind): estimate_text(row.success_rate) for row in found}
    kinds = list(dict.fromkeys(row.kind for row in found))
    rows = [
        [
            threat_heading(ranking, threat),
            model.name,
            *(cells.get((threat, model.name, kind), "not run") for kind in kinds),
        ]
        for threat in dict.fromkeys(row.threat for row in found)
        for model in ranking.models
    ]
    caption = f"Success rate in % of each kind by itself, on {ranking.samples} samples."
    rates = ((row.kind, row.success_rate) for row in found)
    if unsettled := {kind for kind, rate in rates if isinstance(rate, Estimate) and rate.bounds[0] < rate.bounds[1]}:
        caption += (
            " A range covers samples on which the kind was not tested alone. To test it, evaluate "
            f"{in_words([kind for kind in kinds if kind in unsettled])} one at a time, as with "
            f"attack=disguise attack.kinds={min(unsettled)}."
        )
    header = ["threat", "model", *kinds]
    return Table("Which disguises work", header, rows, caption, text_columns=2, model_column=1)
