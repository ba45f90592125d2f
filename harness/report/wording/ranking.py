"""The tables and pictures of the ranking itself, and of its groups."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.rank.groups import Grouping, GroupRow, LineRow
from harness.analysis.rank.ranking import DifferenceRow, Flag, ModelRow
from harness.analysis.select.groups import short_key, value_order
from harness.core.budgets import threat_name
from harness.core.specs import DEFAULT_ATTACK
from harness.report.blocks import (
    Bar,
    Bars,
    Bullets,
    Chart,
    Difference,
    GroupChart,
    GroupPanel,
    Heatmap,
    Level,
    Panel,
    RateLine,
    Shortened,
    Table,
)
from harness.report.wording.figures import (
    WARNING_MARK,
    at_most,
    estimate_text,
    heading,
    percent,
    points,
    ranks_text,
    rate_text,
    success_text,
)
from harness.report.wording.verdict import effect_sentence
from harness.stats.estimates import Bounds, Interval, bounds_text

FLAG_SYMBOLS = {Flag.WITHIN_NOISE: "~", Flag.SATURATED: "=", Flag.ATTACK_FAILED: "!"}
STANDING_HEADER = ("mean success", "possible ranks")
BAND = "95% intervals that cover the test samples and, where there are several, the training seeds"
MOST_EFFECTS_PRINTED = 18


def subject(ranking: Ranking) -> str:
    """What the verdict chooses among."""
    return f"choice of {' and '.join(map(short_key, ranking.grouping.keys))}" if ranking.grouping else "model"


def success_bars(ranking: Ranking) -> Bars:
    """The figures that the verdict tests, from the most robust, with failed tries as successes."""
    grouping = ranking.grouping
    warned = {model.name for model in ranking.models if model.in_doubt}
    bars, rows, rates = [], [], _false_positive_rates(ranking)
    contenders: Sequence[GroupRow | ModelRow] = grouping.groups if grouping else ranking.models
    rated = [(row.mean_success_rate.bounds, row) for row in contenders if row.mean_success_rate]
    for bounds, row in sorted(rated, key=lambda pair: pair[0][1]):
        name = grouping.spoken_names[row.name] if grouping else row.name
        in_doubt = warned.intersection(row.members if isinstance(row, GroupRow) else [row.name])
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
        # Failed tries leave R open.
        low, high = sorted((model.R, model.R_if_failures_succeed or 0))
        indicator = bounds_text(low, high, ".2f") + (f" {_interval_of_r(model.R_interval)}" if model.R_interval else "")
        rates = [success_text(model, attack.label) for attack in attacks]
        rows.append([str(model.rank), model.name, indicator, *_standing(model), *rates])
    mean = "Mean success, which pools each threat's tries," if isinstance(ranking, StoredRanking) else "Mean success"
    caption = f"Lower is more robust. {mean} decides the possible ranks. Success rates are in %"
    caption += ", with 95% intervals in brackets." if ranking.models[0].R_interval else "."
    caption += "".join(f"  {FLAG_SYMBOLS[flag]} {flag}" for flag in flags)
    if any(model.has_warnings for model in ranking.models):
        caption += f"  {WARNING_MARK} in doubt: see the warnings"
    headings = [_flagged(heading(attack), attack.flags) for attack in attacks]
    if ranking.words.evaded:
        caption = f"R takes no account of false positives, nor of the samples that some model misses. {caption}"
    table = Table("Ranking", header + headings, rows, caption, text_columns=2, break_before=len(header))
    return table if ranking.grouping or ranking.words.evaded else _as_main(table, ranking)


def heatmap(ranking: Ranking) -> Heatmap:
    labels = [attack.label for attack in ranking.attacks]
    rows = [
        [model.name, *(success_text(model, label, with_interval=False) for label in labels)] for model in ranking.models
    ]
    caption = "Success rate in %, shaded on one scale from 0 to 100, so that a small spread looks small."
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


def group_table(ranking: StoredRanking, grouping: Grouping) -> Table:
    """The default attack is shown by the accuracy that it leaves, and the attacks of R by their success rates."""
    words, rates = ranking.words, _false_positive_rates(ranking)
    defaults = {
        threat_name(attack.record.norm, attack.budget): heading(attack)
        for attack in ranking.attacks
        if attack.record.kind == DEFAULT_ATTACK
    }
    threats = [threat for threat in grouping.groups[0].robust_accuracy if threat in defaults or words.evaded]
    upper_bounds = {(row.model, row.threat) for row in ranking.sections.worst_case if not row.is_worst_case}
    attacks = [attack for attack in ranking.attacks if Flag.IN_VERDICT not in attack.flags]
    # One attack can be in the comparison at several budgets, with the same distances.
    minimising = {
        attack.record.full_label: attack.label
        for attack in ranking.attacks
        if all(attack.label in group.median_perturbation for group in grouping.groups)
    }
    rows = []
    for group in grouping.groups:
        cells = [group.name, str(len(group.members)), _with_spread(group.R, group.R_std, ".2f")]
        cells += [_interval_of_r(group.R_interval), *_standing(group, "%")]
        for threat in threats:
            prefix = at_most(upper_bounds.isdisjoint((member, threat) for member in group.members))
            cells.append(
                prefix + _group_figure(group.robust_accuracy_bounds[threat], group.robust_accuracy_std[threat])
            )
        cells += [rates[group.name]] if rates else []
        for attack in attacks:
            cells.append(_group_figure(group.success_rate_bounds[attack.label], group.success_rate_std[attack.label]))
        for label in minimising.values():
            cells.append(_with_spread(group.median_perturbation[label], group.median_perturbation_std[label], ".3g"))
        rows.append(cells)
    header = [grouping.key, "models", "R", "interval of R", *STANDING_HEADER]
    headings = [f"{words.robust}, {defaults.get(threat) or ranking.threat_title(threat)}" for threat in threats]
    headings += ["false-positive rate"] if rates else []
    headings += [*map(heading, attacks), *(f"{title}, median distance" for title in minimising)]
    caption = "Lower is more robust. The attacks' success rates and R are the mean ± standard deviation over a group."
    if threats:
        caption = (
            f"Higher {words.figure} is more robust, and so are a lower R and success rate. ± is the standard deviation."
        )
    return _as_main(Table(f"By {grouping.key}", header + headings, rows, caption, break_before=len(header)), ranking)


def effect_list(grouping: Grouping) -> Bullets:
    """The differences beyond noise come first, so that a shortened list keeps them."""
    sentences = [effect_sentence(row, grouping) for row in sorted(grouping.effects, key=lambda row: not row.differs)]
    return Bullets(sentences, "Differences under each attack", Shortened(MOST_EFFECTS_PRINTED, "report.md"))


def groups_by_value(grouping: Grouping) -> list[GroupRow]:
    """Sort the groups so that each keeps its place and colour from one comparison to the next."""
    return sorted(grouping.groups, key=lambda group: value_order(group.settings))


def group_chart(ranking: StoredRanking, grouping: Grouping) -> GroupChart:
    panels = []
    for attack in ranking.attacks:
        rates = {model.name: model.success_bounds(attack.label) for model in ranking.models}
        members = {group.name: [rates[name] for name in group.members] for group in groups_by_value(grouping)}
        effects = [
            Difference(f"{row.first} − {row.second}", row.effect.value, row.interval, row.differs)
            for row in grouping.effects
            if row.interval and row.attack == attack.label
        ]
        panels.append(GroupPanel(heading(attack), members, effects))
    caption = (
        "Each dot is one trained model; the line is its group's mean, and a dashed tail spans its failed tries. "
        "Intervals of differences hold at 95% for all attacks and pairs of groups at once; a filled dot marks one that "
        "excludes zero."
    )
    return GroupChart(panels, caption)


def line_table(ranking: Ranking, lines: Sequence[LineRow]) -> Table:
    along = short_key(lines[0].key)
    cells: dict[str, list[str]] = {}
    for row in lines:
        cells.setdefault(row.group, [row.line, f"{row.x:.12g}", str(row.seeds)]).append(estimate_text(row.success_rate))
    header = ["line", along, "seeds", *map(heading, ranking.attacks)]
    return Table(f"Success rate by {along}", header, list(cells.values()), f"Mean success rate in %, with {BAND}.")


def line_chart(ranking: Ranking, lines: Sequence[LineRow]) -> Chart:
    def line(name: str, label: str) -> RateLine:
        rates = {row.x: row.success_rate for row in lines if (row.line, row.attack) == (name, label)}
        return RateLine(
            name, list(rates), [each.bounds for each in rates.values()], [each.interval for each in rates.values()]
        )

    along, names = short_key(lines[0].key), dict.fromkeys(row.line for row in lines)
    panels = [Panel(heading(attack), along, [line(name, attack.label) for name in names]) for attack in ranking.attacks]
    caption = f"Lower is more robust. Bands are {BAND}."
    return Chart(f"Success rate along {along}", caption, "success rate", panels, of_models=False)


def _as_main(table: Table, ranking: Ranking) -> Table:
    """Make this the table that the verdict is about. It may be the only one that is shown, so it defines R."""
    named = "named " if any(Flag.IN_VERDICT in attack.flags for attack in ranking.attacks) else ""
    scale = "each scaled from 0 for the best of these models to 1 for the worst"
    return replace(
        table, caption=f"R sums the {named}attacks' success rates, {scale}. {table.caption}", level=Level.MAIN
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


def _standing(row: ModelRow | GroupRow, unit: str = "") -> list[str]:
    assert row.mean_success_rate is not None
    return [percent(row.mean_success_rate.bounds) + unit, ranks_text(row.possible_ranks)]


def _interval_of_r(interval: Interval) -> str:
    return f"[{interval[0]:.2f}, {interval[1]:.2f}]"


def _group_figure(bounds: Bounds, spread: float | None) -> str:
    low, high = bounds
    return bounds_text(low, high) if low < high else _with_spread(low, spread, ".1%")


def _with_spread(mean: float, spread: float | None, style: str) -> str:
    return f"{mean:{style}}" if spread is None else f"{mean:{style}} ± {spread:{style}}"


def _flagged(name: str, flags: Sequence[Flag]) -> str:
    symbols = "(not in R)" if Flag.NOT_IN_R in flags else "".join(FLAG_SYMBOLS[flag] for flag in flags)
    return f"{name} {symbols}".strip()
