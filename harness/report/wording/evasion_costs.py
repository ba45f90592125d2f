"""What evasion costs at the median, as a table and as the sentences of a card."""

import math

from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.evasion_costs import EvasionCostRow
from harness.core.budgets import format_budget
from harness.core.words import Words
from harness.report.blocks import Table
from harness.report.wording.figures import MISSING, in_words, threat_heading

FEATURES_NAMED = 3


def evasion_cost_table(ranking: StoredRanking) -> Table:
    rows = [
        [
            row.model,
            threat_heading(ranking, row.threat),
            ", ".join(_ways_in(row)) or MISSING,
            f"{row.broken:,} of {row.samples:,}",
            _median_text(row),
        ]
        for row in ranking.sections.evasion_costs
    ]
    header = ["model", "threat", "cheap way in", "broken", "median cost"]
    caption = (
        f"At the schema's prices, over the {ranking.words.samples} that the model {_gets_right(ranking.words)}. "
        "Those that were not broken count as "
        'dearer than any that was. "At most" marks the cheapest changes that were found; any other cost is proved. A '
        "share is of the cheapest successes that change the feature."
    )
    return Table("What evasion costs", header, rows, caption, text_columns=3, model_column=0)


def median_cost_columns(ranking: StoredRanking) -> dict[str, dict[str, str]]:
    """Return the median at the largest budget, by heading and model. Empty without a threat in `cost`."""
    medians = {row.model: _median_text(row) for row in _least_telling_first(ranking)}
    return {"Median cost of evasion": medians} if medians else {}


def _least_telling_first(ranking: StoredRanking) -> list[EvasionCostRow]:
    return sorted(ranking.sections.evasion_costs, key=lambda row: (not row.threat.endswith("targeted"), row.budget))


def evasion_cost_sentences(ranking: StoredRanking) -> list[str]:
    """Word the median and the features at the largest budget. A targeted attack counts only without another."""
    rows = _least_telling_first(ranking)
    if not rows:
        return []
    row = rows[-1]
    sentences = [_median_sentence(row, ranking.words)]
    if row.least_cost is not None and row.least_cost != row.median_cost:
        sentences.append(f"The cheapest success cost {_amount(row.least_cost)}.")
    if row.features:
        sentences.append(f"The cheapest changes most often use {in_words(_ways_in(row))}.")
    return sentences


def _median_sentence(row: EvasionCostRow, words: Words) -> str:
    low, high = row.median_cost_bounds
    samples = f"the {row.samples:,} rows{words.of_class} that it {_gets_right(words)}"
    if high is not None:
        if low == high:
            return f"Fooling it costs {_amount(high)} at the median of {samples}. That median is proved."
        return f"Fooling it costs at most {_amount(high)} at the median of {samples}. A better attack may pay less."
    if low is None:
        return f"It is proved that no amount fools it on over half of {samples}."
    if _is_over_budget(row):
        return f"It is proved that fooling it costs over {format_budget(row.budget)} at the median of {samples}."
    return f"What fooling it costs at the median is not known: the attacks broke only {row.broken:,} of {samples}."


def _gets_right(words: Words) -> str:
    return words.gets_right.replace(" {}", "")


def _median_text(row: EvasionCostRow) -> str:
    low, high = row.median_cost_bounds
    if low is None:
        return "no amount"
    if high is None:
        return f"over {format_budget(row.budget)}" if _is_over_budget(row) else "not known"
    first, last = row.median_cost_interval
    interval = f"[{_amount(first or 0)}, {'inf' if last is None else _amount(last)}]"
    return f"{'' if low == high else 'at most '}{_amount(high)} {interval}"


def _is_over_budget(row: EvasionCostRow) -> bool:
    return math.isclose(row.median_cost_bounds[0] or 0, row.budget, rel_tol=1e-6)


def _ways_in(row: EvasionCostRow) -> list[str]:
    return [f"{name} ({share:.0%})" for name, share in list(row.features.items())[:FEATURES_NAMED]]


def _amount(cost: float) -> str:
    return f"{cost:,.0f}" if 1000 <= cost < 1e15 else f"{cost:.4g}"
