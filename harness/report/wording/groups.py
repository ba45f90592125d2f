"""The tables and pictures of groups of models, and of the lines along a number such as the epoch."""

from collections.abc import Callable, Sequence

from harness.analysis.comparison import StoredRanking
from harness.analysis.rank.effects import EffectRow
from harness.analysis.rank.groups import Grouping, GroupRow, LineRow
from harness.analysis.rank.ranking import Flag
from harness.analysis.select.groups import short_key, value_order
from harness.core.words import capitalised
from harness.report.blocks import Bullets, Chart, Difference, GroupChart, GroupPanel, Panel, RateLine, Shortened, Table
from harness.report.wording.figures import estimate_text, heading
from harness.report.wording.ranking import STANDING_HEADER, definition_of_r, interval_of_r, standing
from harness.stats.estimates import Bounds, Estimate, bounds_text

BAND = "95% intervals that cover the test samples and, where there are several, the training seeds"
MOST_EFFECTS_PRINTED = 18


def group_table(ranking: StoredRanking, grouping: Grouping) -> Table:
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
        cells += [interval_of_r(group.R_interval), *standing(group, "%")]
        for attack in attacks:
            cells.append(_group_figure(group.success_rate_bounds[attack.label], group.success_rate_std[attack.label]))
        for label in minimising.values():
            cells.append(_with_spread(group.median_perturbation[label], group.median_perturbation_std[label], ".3g"))
        rows.append(cells)
    header = [grouping.key, "models", "R", "interval of R", *STANDING_HEADER]
    headings = [*map(heading, attacks), *(f"{title}, median distance" for title in minimising)]
    caption = (
        f"{definition_of_r(ranking)} Lower is more robust. The attacks' success rates and R are the mean ± standard "
        "deviation over a group."
    )
    return Table(f"By {grouping.key}", header + headings, rows, caption, break_before=len(header))


def effect_sentence(row: EffectRow, grouping: Grouping) -> str:
    """The sentence speaks of one attack only, so that it cannot contradict the verdict."""
    first, second = grouping.spoken_names[row.first], grouping.spoken_names[row.second]
    least, most = (100 * end for end in row.effect.bounds)
    effect = f"{row.attack}: {first} minus {second} is {bounds_text(least, most, '+.1f')} points"
    if row.interval is None:
        return f"{effect}. One seed has no spread, so these seeds cannot tell; train two or more per group."
    low, high = (100 * end for end in row.interval)
    design = f"{row.seeds[0]} paired seeds" if row.paired else f"{row.seeds[0]} and {row.seeds[1]} seeds"
    measured = f"{effect} ({low:+.1f} to {high:+.1f}, {design})."
    if row.differs:
        more_robust = first if high < 0 else second
        if grouping.may_flag_more(row):
            return f"{measured} The false positives of {more_robust} could explain that."
        if grouping.is_unequal(row):
            return f"{measured} The attack saw less of {more_robust}, which could explain that."
        return f"{measured} The groups differ by more than their seeds do: {more_robust} is more robust to this attack."
    if grouping.is_ordered(row):
        return measured
    return f"{measured} These seeds cannot tell under this attack: the true difference may be anywhere in that range."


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


def line_table(ranking: StoredRanking, lines: Sequence[LineRow]) -> Table:
    along, words = short_key(lines[0].key), ranking.words
    cells: dict[str, list[str]] = {}
    for row in lines:
        opening = [row.line, f"{row.x:.12g}", str(row.seeds), estimate_text(row.clean_accuracy)]
        cells.setdefault(row.group, opening).append(estimate_text(row.robust_accuracy))
    header = ["line", along, "seeds", "clean", *_attack_headings(ranking).values()]
    caption = f"Mean {words.figure} in %, with {BAND}."
    return Table(f"{capitalised(words.subject)} by {along}", header, list(cells.values()), caption)


def line_chart(ranking: StoredRanking, lines: Sequence[LineRow]) -> Chart:
    along, words = short_key(lines[0].key), ranking.words

    def panel(title: str, label: str, figure: Callable[[LineRow], Estimate]) -> Panel:
        series = []
        for name in dict.fromkeys(row.line for row in lines):
            points = {row.x: figure(row) for row in lines if (row.line, row.attack) == (name, label)}
            bounds, intervals = zip(*((each.bounds, each.interval) for each in points.values()), strict=True)
            series.append(RateLine(name, list(points), bounds, intervals))
        return Panel(capitalised(title), along, series)

    panels = [panel(words.clean, lines[0].attack, lambda row: row.clean_accuracy)]
    for label, title in _attack_headings(ranking).items():
        panels.append(panel(f"{words.robust}: {title}", label, lambda row: row.robust_accuracy))
    caption = f"Higher is more robust. Bands are {BAND}."
    return Chart(f"{capitalised(words.subject)} along {along}", caption, words.subject, panels, of_models=False)


def _attack_headings(ranking: StoredRanking) -> dict[str, str]:
    """Return the heading of the accuracy that each attack leaves, by the attack's label."""
    weak = {row.attack for row in ranking.sections.metrics if not row.is_strong}
    return {attack.label: heading(attack) + (", at most" if attack.label in weak else "") for attack in ranking.attacks}


def _group_figure(bounds: Bounds, spread: float | None) -> str:
    low, high = bounds
    return bounds_text(low, high) if low < high else _with_spread(low, spread, ".1%")


def _with_spread(mean: float, spread: float | None, style: str) -> str:
    return f"{mean:{style}}" if spread is None else f"{mean:{style}} ± {spread:{style}}"
