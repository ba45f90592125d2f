"""The tables and pictures of the ranking by success rates."""

from collections.abc import Sequence
from itertools import pairwise

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.rank.groups import GroupRow
from harness.analysis.rank.ranking import DifferenceRow, Flag, ModelRow
from harness.analysis.select.groups import short_key
from harness.report.blocks import (
    Bar,
    Bars,
    Heatmap,
    Level,
    Table,
)
from harness.report.wording.accuracy import contenders
from harness.report.wording.figures import (
    WARNING_MARK,
    heading,
    percent,
    points,
    ranks_text,
    rate_text,
    success_text,
)
from harness.stats.estimates import Interval, bounds_text

FLAG_SYMBOLS = {Flag.WITHIN_NOISE: "~", Flag.SATURATED: "=", Flag.ATTACK_FAILED: "!"}
# The verdict speaks of noise, and pools the attacks. A flag is on one attack, and must not seem to contradict it.
FLAG_LEGENDS = {Flag.WITHIN_NOISE: "this attack alone tells no models apart"}
STANDING_HEADER = ("mean success", "possible ranks")


def subject(ranking: Ranking) -> str:
    """What the verdict chooses among."""
    return f"choice of {' and '.join(map(short_key, ranking.grouping.keys))}" if ranking.grouping else "model"


def success_bars(ranking: Ranking) -> Bars:
    """The figures that the verdict tests, from the most robust, with failed tries as successes."""
    grouping = ranking.grouping
    warned = {model.name for model in ranking.models if model.in_doubt}
    bars, rows, rates = [], [], _false_positive_rates(ranking)
    rated = [(each.row.mean_success_rate.bounds, each) for each in contenders(ranking) if each.row.mean_success_rate]
    for bounds, each in rated:
        name, row, in_doubt = each.name, each.row, warned.intersection(each.members)
        text, ranks = f"{f'{WARNING_MARK} ' if in_doubt else ''}{percent(bounds)}%", ranks_text(row.possible_ranks)
        remark = f"rank {ranks}" if row.possible_ranks else ""
        if row.name in rates:
            remark = ", ".join(filter(None, [remark, f"false-positive rate {rates[row.name]}"]))
        bars.append(Bar(name, bounds[0], bounds, text, remark, row.name in ranking.verdict.leaders))
        rows.append([name, text, ranks, *([rates[row.name]] if rates else [])])
    caption = "The success rate, as a mean over the attacks."
    if isinstance(ranking, StoredRanking):
        seeds = " and each group's seeds" if grouping else ""
        words = ranking.words
        caption = f"The share of {words.samples} that {words.lost}, as a mean over the budgets{seeds}."
        caption += _on_samples(ranking)
    caption += (
        " Lower is more robust, but only at a false-positive rate that is no higher."
        if rates
        else " Lower is more robust."
    )
    if any(bar.remark for bar in bars):
        caption += " The possible ranks are those that the evidence leaves open."
    if any(low < high for (low, high), _ in rated):
        caption += " A rate is a range where an attack could not run on some samples."
    if warned:
        caption += f" {WARNING_MARK} marks a rate that may be too low, because of a warning."
    header = [subject(ranking), *STANDING_HEADER, *(["false-positive rate"] if rates else [])]
    table = Table("Mean success", header, rows, caption, level=Level.DETAIL)
    return Bars(bars, caption, "mean success rate", table=table)


def _on_samples(ranking: Ranking) -> str:
    """Return a caption's sentence on the samples of the success rates, which are not those of the accuracies."""
    if not isinstance(ranking, StoredRanking) or ranking.words.evaded:
        return ""
    return f" The rates are on the first {ranking.samples:,} samples that every model gets right."


def _false_positive_rates(ranking: Ranking) -> dict[str, str]:
    """Return those of the groups, or else of the models, by name. Empty without `evade`."""
    points = ranking.sections.operating_points if isinstance(ranking, StoredRanking) else []
    if points and ranking.grouping:
        return {group.name: rate_text(group.false_positive_rate, "%") for group in ranking.grouping.groups}
    return {row.model: rate_text(row.false_positive_rate, "%") for row in points}


def r_dots(ranking: Ranking) -> Bars:
    scale = sum(Flag.NOT_IN_R not in attack.flags for attack in ranking.attacks)
    caption = f"Each trained model's R, on a scale from 0 to {scale}."
    if ranking.models[0].R_interval:
        caption += (
            " Bands are 95% intervals that hold for all models at once. They can overlap where the verdict finds a "
            "difference, since it tests the mean success rate, which is sharper."
        )
    dots = [Bar(model.name, model.R, model.R_interval, f"R = {model.R:.2f}") for model in ranking.models]
    return Bars(dots, caption, "R (lower is more robust)", scale, as_dots=True)


def ranking_table(ranking: Ranking) -> Table:
    attacks = ranking.attacks
    flags = [flag for flag in FLAG_SYMBOLS if any(flag in attack.flags for attack in attacks)]
    header = ["rank by R", "model", _flagged("R", flags), *STANDING_HEADER]
    rows = []
    for model in ranking.models:
        indicator = r_text(model) + (f" {interval_of_r(model.R_interval)}" if model.R_interval else "")
        rates = [success_text(model, attack.label) for attack in attacks]
        rows.append([str(model.rank), model.name, indicator, *standing(model), *rates])
    mean = "Mean success, which pools each threat's tries," if isinstance(ranking, StoredRanking) else "Mean success"
    caption = f"Lower is more robust. {mean} decides the possible ranks. Success rates are in %"
    caption += ", with 95% intervals in brackets." if ranking.models[0].R_interval else "."
    caption += _on_samples(ranking)
    caption += "".join(f"  {FLAG_SYMBOLS[flag]} {FLAG_LEGENDS.get(flag, flag)}" for flag in flags)
    if any(model.has_warnings for model in ranking.models):
        caption += f"  {WARNING_MARK} in doubt: see the warnings"
    headings = [_flagged(heading(attack), attack.flags) for attack in attacks]
    if ranking.words.evaded:
        caption = f"R takes no account of false positives, nor of the samples that some model misses. {caption}"
    if not ranking.grouping:
        caption = f"{definition_of_r(ranking)} {caption}"
    return Table("Ranking", header + headings, rows, caption, text_columns=2, break_before=len(header))


def heatmap(ranking: Ranking) -> Heatmap:
    labels = [attack.label for attack in ranking.attacks]
    rows = [
        [model.name, *(success_text(model, label, with_interval=False) for label in labels)] for model in ranking.models
    ]
    caption = "Success rate in %, shaded on one scale from 0 to 100, so that a small spread looks small."
    caption += _on_samples(ranking)
    table = Table("Models × attacks", ["model", *map(heading, ranking.attacks)], rows, caption)
    return Heatmap(table, [[model.success_bounds(label)[1] for label in labels] for model in ranking.models])


def difference_table(ranking: Ranking) -> Table:
    """The differences between neighbours in the ranking. The JSON holds every pair."""
    by_pair = {(row.attack, row.first, row.second): row for row in ranking.differences}
    rows = []
    if by_pair:
        for better, worse in pairwise(ranking.models):
            cells = [_difference_text(by_pair, attack.label, worse, better) for attack in ranking.attacks]
            rows.append([worse.name, better.name, *cells])
    header = ["model", "minus", *map(heading, ranking.attacks)]
    caption = "Success rate in points, with paired 95% intervals. * holds with all pairs and attacks allowed for."
    return Table("Differences between neighbours", header, rows, caption, text_columns=2, level=Level.DETAIL)


def definition_of_r(ranking: Ranking) -> str:
    named = "named " if any(Flag.IN_VERDICT in attack.flags for attack in ranking.attacks) else ""
    return (
        f"R sums the {named}attacks' success rates, each scaled from 0 for the best of these models to 1 for the worst."
    )


def _difference_text(
    by_pair: dict[tuple[str, str, str], DifferenceRow], label: str, first: ModelRow, second: ModelRow
) -> str:
    # Each pair is stored in one order only.
    row = by_pair.get((label, first.name, second.name)) or by_pair[label, second.name, first.name]
    sign = 1 if row.first == first.name else -1
    difference = sign * row.difference
    bounds = (difference - second.attack_failed_rate[label], difference + first.attack_failed_rate[label])
    low, high = sorted(100 * sign * end for end in row.interval)
    text = f"{points(bounds)} [{low:+.1f}, {high:+.1f}]"
    return f"{text} *" if row.separated else text


def standing(row: ModelRow | GroupRow, unit: str = "") -> list[str]:
    assert row.mean_success_rate is not None
    return [percent(row.mean_success_rate.bounds) + unit, ranks_text(row.possible_ranks)]


def r_text(row: ModelRow | GroupRow) -> str:
    # Failed tries leave a model's R open.
    other = row.R_if_failures_succeed or 0 if isinstance(row, ModelRow) else row.R
    return bounds_text(min(row.R, other), max(row.R, other), ".2f")


def interval_of_r(interval: Interval) -> str:
    return f"[{interval[0]:.2f}, {interval[1]:.2f}]"


def _flagged(name: str, flags: Sequence[Flag]) -> str:
    symbols = "(not in R)" if Flag.NOT_IN_R in flags else "".join(FLAG_SYMBOLS[flag] for flag in flags)
    return f"{name} {symbols}".strip()
