"""The verdict: which model or group is more robust, in a few sentences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.analysis.contrasts import contrast
from harness.analysis.group_keys import short_key, spoken_name
from harness.analysis.groups import Grouping
from harness.analysis.pool_advice import strongest_advice
from harness.analysis.profiles import Profile, group_profile
from harness.analysis.ranking import ModelRow
from harness.analysis.standings import ROUNDING, Misorder, Standings
from harness.analysis.threats import Threats
from harness.analysis.wording import counted, in_words, percent

MOST_TRADE_OFFS_NAMED = 2


@dataclass(frozen=True)
class Supply:
    """The samples behind a verdict."""

    used: int
    # About how many the data could give. None for a table of rates, which has no data.
    available: int | None = None


@dataclass(frozen=True)
class Finding:
    """The verdict, in words and as data."""

    verdict: str
    # The (better, worse) pairs that are ordered beyond noise.
    established: list[tuple[str, str]] = field(default_factory=list)
    # The winner, or those that tie for first. Empty where nothing could be tested.
    leaders: list[str] = field(default_factory=list)
    # Whether the winner's clean errors leave it right less often under attack than another.
    costs_accuracy: bool = False
    # Whether the first of them is ahead only by attacks that saw less of it, which no number of samples changes.
    needs_equal_access: bool = False


def model_verdict(
    rows: Sequence[ModelRow], standings: Standings | None, supply: Supply | None, profiles: Mapping[str, Profile]
) -> Finding:
    """`profiles` is empty for a table of rates."""
    if len(rows) == 1:
        return Finding("R compares models, and one model alone has R = 0. Add another.")
    if standings is None or supply is None:
        unknown = "Whether this ranking is real cannot be told without the sample size. Add protocol.samples=N."
        return Finding(unknown)
    opening = [_first_place(standings, "The ranking is not established"), _extent_among_models(standings)]
    return _finding(opening, rows, standings, supply, profiles)


def group_verdict(
    rows: Sequence[ModelRow], grouping: Grouping, supply: Supply, of_models: Mapping[str, Profile]
) -> Finding:
    key = " and ".join(map(short_key, grouping.keys))
    standings = grouping.standings
    if len(grouping.groups) == 1:
        return Finding(f"All these models have the same {key}, so there are no groups to compare.")
    if standings is None:
        return Finding(
            f"One seed per {key} supports no claim about it. "
            "Train two or more, or leave out by= to compare these trained models."
        )
    names = {group.name: spoken_name(group.settings) for group in grouping.groups}
    spoken = replace(standings, names=[names[name] for name in standings.names])
    first_place = _first_place(spoken, f"These seeds cannot tell which {key} is more robust overall")
    opening = [_key_alone(one_key, grouping, standings) for one_key in grouping.keys]
    opening += [first_place, _extent_among_groups(spoken)]
    if untested := [names[name] for name in names if name not in standings.names]:
        left_out = f"One seed supports no claim about {in_words(untested)}, so this is about the other groups."
        opening.insert(0, left_out)
    profiles = {
        names[group.name]: group_profile([of_models[member] for member in group.members]) for group in grouping.groups
    }
    finding = _finding(opening, rows, spoken, supply, profiles)
    return replace(finding, established=standings.established, leaders=standings.leader_names)


def _finding(
    opening: Sequence[str],
    rows: Sequence[ModelRow],
    standings: Standings,
    supply: Supply,
    profiles: Mapping[str, Profile],
) -> Finding:
    clean_errors = _clean_errors(standings, profiles)
    sentences = [*opening, _unequal_access(standings), clean_errors, *_trade_offs(standings)]
    sentences += [_misorder(standings, misorder) for misorder in standings.misorders]
    sentences.append(_what_would_settle(standings, supply, profiles))
    text = " ".join(filter(None, sentences))
    if warned := sum(row.in_doubt for row in rows):
        caveat = f"Masking checks put rates of {warned} of the {len(rows)} models in doubt; see the warnings."
        text = f"{caveat} Taken as measured: {text}"
    needs_equal_access = _needs_equal_access(standings)
    return Finding(text, standings.established, standings.leader_names, bool(clean_errors), needs_equal_access)


def _key_alone(key: str, grouping: Grouping, standings: Standings) -> str:
    """With several keys: what one of them does while the others are held fixed."""
    settings = {group.name: group.settings for group in grouping.groups}
    found = contrast(key, [settings[name] for name in standings.names], standings)
    if found is None:
        return ""
    fixed = f"For the same {' and '.join(short_key(other) for other in grouping.keys if other != key)}"
    if (winner := found.winner) is not None:
        return (
            f"{fixed}, {short_key(key)} {winner} is more robust than {in_words(found.rivals(winner))}: "
            f"its smallest lead is {_points(found.smallest_lead(winner))} points."
        )
    if found.is_open:
        return (
            f"{fixed}, these seeds cannot tell which {short_key(key)} is more robust overall: "
            f"the gap may be up to {_points(found.widest_gap)} points."
        )
    return ""


def _first_place(standings: Standings, if_none_ordered: str) -> str:
    leaders = standings.leaders
    if len(leaders) == 1:
        return _winner(standings, leaders[0])
    names = in_words(standings.leader_names)
    rates = percent((standings.mean_low[leaders].min(), standings.mean_high[leaders].max()))
    widest = min(1.0, standings.order.bounds[np.ix_(leaders, leaders)].max())
    tie = (
        f"{names} tie for first. Their mean success rate under attack is {rates}%, "
        f"and differences of up to {_points(widest)} points remain possible."
    )
    return tie if standings.order.better.any() else f"{if_none_ordered}: {tie}"


def _winner(standings: Standings, winner: int) -> str:
    low, high = standings.mean_low, standings.mean_high
    runner_up = min((index for index in standings.ranked if index != winner), key=lambda index: low[index])
    rate = percent((low[winner], high[winner]))
    other_rate = percent((low[runner_up], high[runner_up]))
    is_exact = (standings.low == standings.high)[:, [winner, runner_up]].all()
    lead = _points(standings.lead) if is_exact else f"at least {_points(standings.lead)}"
    terms = " at equal access" if standings.lead < low[runner_up] - high[winner] - ROUNDING else ""
    return (
        f"{standings.names[winner]} is the most robust, with a lead of {lead} points{terms}. "
        f"{_attacks_break(standings.threats)} {rate}% of its samples, "
        f"against {other_rate}% for {standings.names[runner_up]}."
    )


def _attacks_break(threats: Threats) -> str:
    count = len(threats.rates)
    if not threats.pools:
        return "On average, the attacks break" if count > 1 else "The attack breaks"
    mean = f"On average over {count} threats, " if count > 1 else ""
    words = "the attacks break at least" if threats.is_weak else "the worst case breaks"
    return f"{mean}{words}" if mean else words.capitalize()


def _unequal_access(standings: Standings) -> str:
    if not standings.unequal_pairs:
        return ""
    (ahead, behind), *others = standings.unequal_pairs
    text = (
        f"The attacks saw less of {standings.names[ahead]} than of {standings.names[behind]}, "
        "which could explain its lower rate"
    )
    if others:
        text += f" (and likewise in {counted(len(others), 'more pair')})"
    if lacking := standings.threats.lacking_equal_access:
        return f"{text}. {strongest_advice(lacking, 'To compare them at equal access too')}".strip()
    return f"{text}: at equal access, no lead is shown."


def _needs_equal_access(standings: Standings) -> bool:
    first, *rivals = standings.leaders
    return bool(standings.threats.lacking_equal_access and standings.unequal[first, rivals].any())


def _extent_among_models(standings: Standings) -> str:
    ordered = standings.order.better.sum()
    pairs = math.comb(len(standings.names), 2)
    if ordered == pairs:
        subject = "That lead" if pairs == 1 else "The whole order by mean success rate"
        return f"{subject} is real for these trained models: it is beyond noise."
    return f"Of the {pairs} pairs of models, {ordered} can be ordered beyond noise." if ordered else ""


def _extent_among_groups(standings: Standings) -> str:
    ordered = standings.order.better.sum()
    pairs = counted(math.comb(len(standings.names), 2), "pair")
    return f"Overall, the groups differ by more than their seeds do in {ordered} of {pairs}." if ordered else ""


def _clean_errors(standings: Standings, profiles: Mapping[str, Profile]) -> str:
    """Success rates leave out clean errors, so a winner can still be the worse model to use."""
    if not profiles or len(standings.leaders) > 1:
        return ""
    (name,) = standings.leader_names
    winner = profiles[name]
    rivals = [
        other
        for other in standings.names
        if profiles[other].robust_accuracy[0] > winner.robust_accuracy[1]
        and profiles[other].clean_accuracy[0] > winner.clean_accuracy[1]
    ]
    if not rivals:
        return ""
    rival_name = max(rivals, key=lambda other: profiles[other].robust_accuracy)
    rival = profiles[rival_name]
    return (
        f"But that counts only the samples that all models get right. Without an attack, {name} is less accurate than "
        f"{rival_name} ({percent(winner.clean_accuracy)}% against {percent(rival.clean_accuracy)}%), which leaves it "
        f"behind under attack too ({percent(winner.robust_accuracy)}% against {percent(rival.robust_accuracy)}%)."
    )


def _trade_offs(standings: Standings) -> list[str]:
    pairs = standings.trade_off_pairs
    sentences = []
    for pair in pairs[:MOST_TRADE_OFFS_NAMED]:
        found = standings.trade_off(*pair)
        sentences.append(
            f"There is a trade-off: {found.first} beats {found.second} under {in_words(found.first_wins)}, "
            f"but loses under {in_words(found.second_wins)}."
        )
    if unnamed := len(pairs) - len(sentences):
        sentences.append(f"The same goes for {counted(unnamed, 'more pair')}, each under its own threats.")
    return sentences


def _misorder(standings: Standings, misorder: Misorder) -> str:
    (better, worse), *others = misorder.pairs
    fault = f"R does not put {better} ahead of {worse}"
    if others:
        fault += f" (and misses {counted(len(others), 'more pair')})"
    if not misorder.by_noise and standings.threats.outside_r:
        return f"{fault}, because it leaves out {in_words(standings.threats.outside_r)}."
    if not misorder.by_noise and standings.threats.has_pooled_tries:
        return f"{fault}, because it weighs each attack alone, and the verdict counts a sample that any try broke."
    attacks = in_words(misorder.attacks)
    if not misorder.by_noise:
        return f"{fault}, because it gives a smaller loss under {attacks} the weight of a larger win."
    cause = "noise and the failed tries" if misorder.has_failed_tries else "noise"
    return f"{fault}, because it magnifies the {cause} of {attacks}."


def _what_would_settle(standings: Standings, supply: Supply, profiles: Mapping[str, Profile]) -> str:
    if len(standings.leaders) == 1:
        return ""
    if profiles and len({profiles[name].hashes for name in standings.leader_names}) == 1:
        return "Those that tie are one model under several names, so there is nothing to settle."
    needed = standings.samples_needed(supply.used)
    if needed is None and standings.unequal[standings.leaders[0], standings.leaders].any():
        return ""
    if needed is None:
        return _without_a_gap_to_show(standings, supply)
    if supply.available is None:
        return f"Rates on about {needed:,} samples should settle it."
    if needed > supply.available:
        if supply.used < supply.available:
            return (
                f"About {needed:,} samples should settle it, which is more than the data holds; "
                f"settle=true tries the {supply.available:,} or so that it has."
            )
        return f"About {needed:,} samples should settle it, which is more than the data holds."
    return f"About {needed:,} samples should settle it: add settle=true, or protocol.samples={needed} fill=true."


def _without_a_gap_to_show(standings: Standings, supply: Supply) -> str:
    if standings.lead > ROUNDING:
        return "The gap is within what so few seeds leave open, so it takes more seeds to settle it."
    if (standings.low != standings.high)[:, standings.leaders].any():
        return "Failed tries outweigh the gap, so more samples are unlikely to settle it. Use attacks that run on all."
    needed = standings.samples_needed(supply.used, least_gap=0.01)
    if needed and needed > supply.used:
        beyond = ", which is more than the data holds" if supply.available and needed > supply.available else ""
        return (
            "The first two are level on these samples. "
            f"If they differ by one point, about {needed:,} samples should settle it{beyond}."
        )
    return "The first two are level on these samples, so there is no telling how many would settle it."


def _points(difference: float) -> str:
    """A lead that is established must not print as zero."""
    points = 100 * difference
    return f"{points:.1f}" if points >= 0.1 else np.format_float_positional(points, 1, fractional=False, trim="-")
