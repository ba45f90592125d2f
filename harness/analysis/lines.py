"""Where a number such as the epoch forms the groups: a line along it for each value of the other keys."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.analysis.effects import Seeds
from harness.analysis.estimates import Estimate
from harness.analysis.group_keys import UNSET, is_quantity, spoken_name, value_order
from harness.stats.effects import group_interval
from harness.stats.figures import mean_bounds
from harness.stats.intervals import Scores

ONLY_LINE = "all"


@dataclass(frozen=True)
class LineRow:
    """One point of a line. The interval of its rate is the band."""

    line: str
    # The numeric key, and its value here.
    key: str
    x: float
    group: str
    attack: str
    seeds: int
    success_rate: Estimate


def line_rows(values: Mapping[str, Mapping[str, str]], seeds: Seeds, scores: Mapping[str, Scores]) -> list[LineRow]:
    """Along the last key that is a quantity, if there is one.

    Args:
        values: By group, its value of each key.
        seeds: Those of the groups.
        scores: By an attack's label, those of all models.
    """
    keys = next(iter(values.values()))
    quantities = [key for key in keys if is_quantity(key, (own[key] for own in values.values()))]
    if not quantities:
        return []
    along = quantities[-1]
    others = {group: {key: own[key] for key in keys if key != along} for group, own in values.items()}
    on_a_line = [group for group in values if values[group][along] != UNSET]
    by_attack = {label: seeds.averaged(attack_scores) for label, attack_scores in scores.items()}
    rows = []
    for group in sorted(on_a_line, key=lambda group: (value_order(others[group]), float(values[group][along]))):
        line = spoken_name(others[group]) or ONLY_LINE
        for label, by_group in by_attack.items():
            bounds = mean_bounds(by_group[group])
            rate = Estimate(bounds[0], bounds, group_interval(by_group[group]))
            rows.append(LineRow(line, along, float(values[group][along]), group, label, seeds.count(group), rate))
    return rows
