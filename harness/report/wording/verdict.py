"""The verdict in words: which model or group is more robust, by how much, and what is still open."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.rank.effects import EffectRow
from harness.analysis.rank.groups import Grouping
from harness.analysis.rank.pairwise import ROUNDING, Misorder, PairwiseTests
from harness.analysis.rank.success import Threats
from harness.analysis.rank.verdict import Contrast, Verdict
from harness.analysis.select.groups import short_key
from harness.core.words import Words
from harness.protocol.suggested_attacks import Purpose
from harness.report.wording.false_positives import recalls_text, unequal_rates_text, withheld_text
from harness.report.wording.figures import at_most, counted, in_words, percent
from harness.report.wording.notes import strongest_advice
from harness.stats.estimates import bounds_text

MOST_TRADE_OFFS_NAMED = 2
SMALL_NUMBERS = {2: "Two", 3: "Three", 4: "Four", 5: "Five"}


def verdict_text(ranking: Ranking) -> str:
    if isinstance(ranking, StoredRanking) and not ranking.attacks:
        corruption = ranking.evidence.domain.suggested_attacks.get(Purpose.CORRUPTION)
        advice = f" Corruptions enter it when named, as in attacks=[{corruption.example}]." if corruption else ""
        return f"No attack has run, so there is no R.{advice}"
    if ranking.grouping:
        return _on_groups(ranking, ranking.grouping)
    if len(ranking.models) == 1:
        return "R compares models, and one model alone has R = 0. Add another."
    pairwise = ranking.verdict.pairwise
    if pairwise is None:
        return "Whether this ranking is real cannot be told without the sample size. Add protocol.samples=N."
    opening = [_first_place(pairwise, "The ranking is not established", ranking.words), _extent_among_models(pairwise)]
    return _with_reservations(opening, ranking, pairwise)


def short_answer(ranking: Ranking) -> str:
    """The verdict in a few words, and no bolder than it."""
    verdict, grouping = ranking.verdict, ranking.grouping
    if len(verdict.leaders) != 1:
        return "No clear winner" if verdict.leaders else "This cannot be told yet"
    answer = grouping.spoken_names[verdict.leaders[0]] if grouping else verdict.leaders[0]
    if grouping and grouping.pairwise and len(grouping.pairwise.names) < len(grouping.groups):
        answer += ", among the groups with several seeds"
    if any(model.in_doubt for model in ranking.models):
        return f"{answer}, but some figures are in doubt"
    return answer if verdict.more_accurate_rival is None else f"{answer}, but it is less accurate"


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


def _on_groups(ranking: Ranking, grouping: Grouping) -> str:
    key = " and ".join(map(short_key, grouping.keys))
    if len(grouping.groups) == 1:
        return f"All these models have the same {key}, so there are no groups to compare."
    if grouping.pairwise is None:
        return (
            f"One seed per {key} supports no claim about it. "
            "Train two or more, or leave out by= to compare these trained models."
        )
    names = grouping.spoken_names
    spoken = replace(grouping.pairwise, names=[names[name] for name in grouping.pairwise.names])
    opening = []
    if untested := [names[name] for name in names if name not in grouping.pairwise.names]:
        opening.append(f"One seed supports no claim about {in_words(untested)}, so this is about the other groups.")
    opening += [_key_alone(one_key, found, grouping) for one_key, found in ranking.verdict.contrasts.items()]
    opening.append(_first_place(spoken, f"These seeds cannot tell which {key} is more robust overall", ranking.words))
    return _with_reservations([*opening, _extent_among_groups(spoken)], ranking, spoken)


def _with_reservations(opening: Sequence[str], ranking: Ranking, pairwise: PairwiseTests) -> str:
    """`pairwise` is that of the verdict, with the names that sentences use."""
    sentences = [*opening, unequal_rates_text(pairwise), _unequal_access(pairwise)]
    sentences += [_clean_errors(ranking.verdict, pairwise), *_trade_offs(pairwise)]
    # Under `evade`, R is on other samples than the verdict, and its table says so.
    sentences += [_misorder(pairwise, misorder) for misorder in pairwise.misorders if not ranking.words.evaded]
    text = " ".join(filter(None, [*sentences, _what_would_settle(ranking, pairwise)]))
    if warned := sum(model.in_doubt for model in ranking.models):
        caveat = f"Masking checks put rates of {warned} of the {len(ranking.models)} models in doubt; see the warnings."
        return f"{caveat} Taken as measured: {text}"
    return text


def _key_alone(key: str, found: Contrast, grouping: Grouping) -> str:
    """Say what one of several keys does while the others are held fixed."""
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


def _first_place(pairwise: PairwiseTests, if_none_ordered: str, words: Words) -> str:
    leaders = pairwise.leaders
    if len(leaders) == 1:
        return _winner(pairwise, leaders[0], words)
    if pairwise.withheld_pairs:
        return withheld_text(pairwise, words)
    names = in_words(pairwise.leader_names)
    low, high = pairwise.mean_low[leaders].min(), pairwise.mean_high[leaders].max()
    figure, rates = "mean success rate under attack", percent((low, high))
    if words.evaded:
        figure, rates = words.robust, at_most(not pairwise.threats.is_weak) + percent((1 - high, 1 - low))
    widest = min(1.0, pairwise.order.bounds[np.ix_(leaders, leaders)].max())
    tie = (
        f"{names} tie for first. Their {figure} is {rates}%, "
        f"and differences of up to {_points(widest)} points remain possible."
    )
    return tie if pairwise.order.better.any() else f"{if_none_ordered}: {tie}"


def _winner(pairwise: PairwiseTests, winner: int, words: Words) -> str:
    low, high = pairwise.mean_low, pairwise.mean_high
    runner_up = min((index for index in pairwise.ranked if index != winner), key=lambda index: low[index])
    rate = percent((low[winner], high[winner]))
    other_rate = percent((low[runner_up], high[runner_up]))
    is_exact = (pairwise.low == pairwise.high)[:, [winner, runner_up]].all()
    lead = _points(pairwise.lead) if is_exact else f"at least {_points(pairwise.lead)}"
    terms = " at equal access" if pairwise.lead < low[runner_up] - high[winner] - ROUNDING else ""
    figures = (
        f"{_attacks_break(pairwise.threats)} {rate}% of its samples, "
        f"against {other_rate}% for {pairwise.names[runner_up]}."
    )
    if words.evaded:
        figures = recalls_text(pairwise, winner, runner_up, words)
    return f"{pairwise.names[winner]} is the most robust, with a lead of {lead} points{terms}. {figures}"


def _attacks_break(threats: Threats) -> str:
    count = len(threats.rates)
    if not threats.pools:
        return "On average, the attacks break" if count > 1 else "The attack breaks"
    mean = f"On average over {count} threats, " if count > 1 else ""
    words = "the attacks break at least" if threats.is_weak else "the worst case breaks"
    return f"{mean}{words}" if mean else words.capitalize()


def _unequal_access(pairwise: PairwiseTests) -> str:
    if not pairwise.unequal_pairs:
        return ""
    (ahead, behind), *others = pairwise.unequal_pairs
    text = (
        f"The attacks saw less of {pairwise.names[ahead]} than of {pairwise.names[behind]}, "
        "which could explain its lower rate"
    )
    if others:
        text += f" (and likewise in {counted(len(others), 'more pair')})"
    if lacking := pairwise.threats.lacking_equal_access:
        return f"{text}. {strongest_advice(lacking, 'To compare them at equal access too')}".strip()
    return f"{text}: at equal access, no lead is shown."


def _extent_among_models(pairwise: PairwiseTests) -> str:
    ordered = pairwise.order.better.sum()
    pairs = math.comb(len(pairwise.names), 2)
    if ordered == pairs:
        subject = "That lead" if pairs == 1 else "The whole order by mean success rate"
        return f"{subject} is real for these trained models: it is beyond noise."
    return f"Of the {pairs} pairs of models, {ordered} can be ordered beyond noise." if ordered else ""


def _extent_among_groups(pairwise: PairwiseTests) -> str:
    ordered = pairwise.order.better.sum()
    pairs = counted(math.comb(len(pairwise.names), 2), "pair")
    return f"Overall, the groups differ by more than their seeds do in {ordered} of {pairs}." if ordered else ""


def _clean_errors(verdict: Verdict, pairwise: PairwiseTests) -> str:
    """Success rates leave out clean errors, so a winner can still be the worse model to use."""
    if (index := verdict.more_accurate_rival) is None:
        return ""
    winner, rival = verdict.profiles[pairwise.leaders[0]], verdict.profiles[index]
    return (
        "But that counts only the samples that all models get right. "
        f"Without an attack, {pairwise.leader_names[0]} is less accurate than {pairwise.names[index]} "
        f"({percent(winner.clean_accuracy)}% against {percent(rival.clean_accuracy)}%), which leaves it "
        f"behind under attack too ({percent(winner.robust_accuracy)}% against {percent(rival.robust_accuracy)}%)."
    )


def _trade_offs(pairwise: PairwiseTests) -> list[str]:
    pairs = pairwise.trade_off_pairs
    sentences = []
    for pair in pairs[:MOST_TRADE_OFFS_NAMED]:
        found = pairwise.trade_off(*pair)
        sentences.append(
            f"There is a trade-off: {found.first} beats {found.second} under {in_words(found.first_wins)}, "
            f"but loses under {in_words(found.second_wins)}."
        )
    if unnamed := len(pairs) - len(sentences):
        sentences.append(f"The same goes for {counted(unnamed, 'more pair')}, each under its own threats.")
    return sentences


def _misorder(pairwise: PairwiseTests, misorder: Misorder) -> str:
    (better, worse), *others = misorder.pairs
    fault = f"R does not put {better} ahead of {worse}"
    if others:
        fault += f" (and misses {counted(len(others), 'more pair')})"
    if not misorder.by_noise and pairwise.threats.outside_r:
        return f"{fault}, because it leaves out {in_words(pairwise.threats.outside_r)}."
    if not misorder.by_noise and pairwise.threats.has_pooled_tries:
        return f"{fault}, because it weighs each attack alone, and the verdict counts a sample that any try broke."
    attacks = in_words(misorder.attacks)
    if not misorder.by_noise:
        return f"{fault}, because it gives a smaller loss under {attacks} the weight of a larger win."
    cause = "noise and the failed tries" if misorder.has_failed_tries else "noise"
    return f"{fault}, because it magnifies the {cause} of {attacks}."


def _what_would_settle(ranking: Ranking, pairwise: PairwiseTests) -> str:
    used, available = ranking.verdict.samples or ranking.samples or 0, ranking.verdict.samples_available
    if len(pairwise.leaders) == 1 or pairwise.withheld_pairs:
        return ""
    if ranking.verdict.leaders_are_one_model:
        return "Those that tie are one model under several names, so there is nothing to settle."
    needed = pairwise.samples_needed(used)
    if needed is None:
        is_unequal = pairwise.unequal[pairwise.leaders[0], pairwise.leaders].any()
        return "" if is_unequal else _without_a_gap_to_show(ranking, pairwise)
    if available is None:
        return f"Rates on about {needed:,} samples should settle it."
    if needed > available:
        advice = f"; settle=true tries the {available:,} or so that it has" if used < available else ""
        return f"About {needed:,} samples should settle it, which is more than the data holds{advice}."
    return f"About {needed:,} samples should settle it: add settle=true, or protocol.samples={needed} fill=true."


def _without_a_gap_to_show(ranking: Ranking, pairwise: PairwiseTests) -> str:
    used, available = ranking.verdict.samples or ranking.samples or 0, ranking.verdict.samples_available
    if ranking.grouping and pairwise.lead > ROUNDING:
        seeds = min(map(ranking.grouping.seeds.count, ranking.verdict.leaders))
        return f"{SMALL_NUMBERS.get(seeds, seeds)} seeds are too few to order the groups that tie, so train more seeds."
    if (pairwise.low != pairwise.high)[:, pairwise.leaders].any():
        return "Failed tries outweigh the gap, so more samples are unlikely to settle it. Use attacks that run on all."
    needed = pairwise.samples_needed(used, least_gap=0.01)
    if needed and needed > used:
        beyond = ", which is more than the data holds" if available and needed > available else ""
        return (
            "The first two are level on these samples. "
            f"If they differ by one point, about {needed:,} samples should settle it{beyond}."
        )
    return "The first two are level on these samples, so there is no telling how many would settle it."


def _points(difference: float) -> str:
    """A lead that is established must not print as zero."""
    points = 100 * difference
    return f"{points:.1f}" if points >= 0.1 else np.format_float_positional(points, 1, fractional=False, trim="-")
