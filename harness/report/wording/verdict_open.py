"""What a verdict leaves open, and the steps that would settle it.

Each function takes the verdict's `pairwise` with the names that sentences use. Points come as sentences without a stop.
"""

import math

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.rank.pairwise import ROUNDING, Misorder, PairwiseTests
from harness.analysis.rank.pools import equal_terms
from harness.analysis.rank.verdict import Contrast
from harness.analysis.select.groups import short_key
from harness.report.wording.false_positives import false_positive_advice, unequal_rates_text
from harness.report.wording.figures import counted, in_words
from harness.report.wording.notes import strongest_advice, worst_case_advice
from harness.report.wording.verdict_figures import gap_text

SMALL_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five"}


def reservations(ranking: Ranking, pairwise: PairwiseTests) -> list[str]:
    """List what speaks against taking the verdict at face value, the gravest first."""
    points = []
    if warned := sum(model.in_doubt for model in ranking.models):
        points.append(f"masking checks put the figures of {warned} of the {len(ranking.models)} models in doubt")
    points += [_unequal_access(pairwise), unequal_rates_text(pairwise), _trade_off(pairwise)]
    names = ranking.grouping.spoken_names.values() if ranking.grouping else ()
    if untested := [name for name in names if name not in pairwise.names]:
        points.append(f"one seed supports no claim about {in_words(untested)}")
    return list(filter(None, points))


def open_points(ranking: Ranking, pairwise: PairwiseTests) -> list[str]:
    """List what else is undecided or worth knowing, the most telling first."""
    lead = ranking.verdict.lead
    contrasts = [(key, found) for key, found in ranking.verdict.contrasts.items() if not (lead and key == lead.key)]
    points = [_key_alone(ranking, key, found) for key, found in contrasts]
    points.insert(len(points) if lead else 0, _what_would_settle(ranking, pairwise)[0])
    if weak := [pool.title for pool in pairwise.threats.pools if not pool.has_best_attack]:
        scope = "" if len(weak) == len(pairwise.threats.pools) else f" with {in_words(weak)}"
        points.append(f"only weak attacks have run{scope}, and a stronger one may change this")
    points.append(_extent(ranking, pairwise))
    return list(filter(None, points))


def remarks_on_r(ranking: Ranking, pairwise: PairwiseTests) -> list[str]:
    """Say where R contradicts the verdict. Under `evade`, R is on other samples, and its table says so."""
    return [_misorder(pairwise, misorder) for misorder in pairwise.misorders if not ranking.words.evaded]


def next_steps(ranking: Ranking, pairwise: PairwiseTests) -> list[str]:
    """More samples come last, since they would be wasted on attacks that are to be replaced."""
    lacking = pairwise.threats.lacking_equal_access if pairwise.unequal_pairs else []
    steps = [
        strongest_advice(lacking, "To compare them at equal access too"),
        false_positive_advice(pairwise),
        worst_case_advice(pairwise.threats.pools),
    ]
    # An audit has added samples by itself.
    if not (isinstance(ranking, StoredRanking) and ranking.audit):
        steps.append(_what_would_settle(ranking, pairwise)[1])
    return list(filter(None, steps))


def _key_alone(ranking: Ranking, key: str, found: Contrast) -> str:
    """Say what one of several keys does while the others are held fixed."""
    assert ranking.grouping is not None
    fixed = f"for the same {' and '.join(short_key(other) for other in ranking.grouping.keys if other != key)}"
    if (winner := found.winner) is not None:
        return (
            f"{fixed}, {short_key(key)} {winner} is more robust than {in_words(found.rivals(winner))}: "
            f"its smallest lead is {gap_text(found.smallest_lead(winner))} points"
        )
    if found.is_open:
        return (
            f"{fixed}, these seeds cannot tell which {short_key(key)} is more robust: "
            f"the gap may be up to {gap_text(found.widest_gap)} points"
        )
    return ""


def _unequal_access(pairwise: PairwiseTests) -> str:
    if not pairwise.unequal_pairs:
        return ""
    (ahead, behind), *others = pairwise.unequal_pairs
    text = (
        f"the attacks saw less of {pairwise.names[ahead]} than of {pairwise.names[behind]}, "
        "which could explain its lower rate"
    )
    if others:
        text += f" (and likewise in {counted(len(others), 'more pair')})"
    terms = equal_terms(pairwise.threats.pools)
    return text if pairwise.threats.lacking_equal_access else f"{text}: {terms}, no lead is shown"


def _trade_off(pairwise: PairwiseTests) -> str:
    if not pairwise.trade_off_pairs:
        return ""
    pair, *others = dict.fromkeys([*pairwise.leaders_trade_offs, *pairwise.trade_off_pairs])
    found, under = pairwise.trade_off(*pair), "with" if pairwise.threats.pools else "under"
    return (
        f"there is a trade-off: {found.first} beats {found.second} {under} {in_words(found.first_wins)}, "
        f"but loses {under} {in_words(found.second_wins)}"
    ) + (f" (and likewise in {counted(len(others), 'more pair')})" if others else "")


def _extent(ranking: Ranking, pairwise: PairwiseTests) -> str:
    ordered, pairs = pairwise.order.better.sum(), math.comb(len(pairwise.names), 2)
    if not ordered or pairs == 1:
        return ""
    if ranking.grouping:
        return f"the groups differ by more than their seeds do in {ordered} of {pairs} pairs"
    return f"of the {pairs} pairs of models, {'all' if ordered == pairs else ordered} can be ordered beyond noise"


def _misorder(pairwise: PairwiseTests, misorder: Misorder) -> str:
    (better, worse), *others = misorder.pairs
    fault = f"R does not put {better} ahead of {worse}"
    if others:
        fault += f" (and misses {counted(len(others), 'more pair')})"
    if not misorder.by_noise and pairwise.threats.outside_r:
        return f"{fault}, because it leaves out {in_words(pairwise.threats.outside_r)}"
    if not misorder.by_noise and pairwise.threats.has_pooled_tries:
        return f"{fault}, because it weighs each attack alone, and the verdict counts a sample that any try broke"
    attacks = in_words(misorder.attacks)
    if not misorder.by_noise:
        return f"{fault}, because it gives a smaller loss under {attacks} the weight of a larger win"
    cause = "noise and the failed tries" if misorder.has_failed_tries else "noise"
    return f"{fault}, because it magnifies the {cause} of {attacks}"


def _what_would_settle(ranking: Ranking, pairwise: PairwiseTests) -> tuple[str, str]:
    """Return what it would take to break a tie for first, and the step that does so. Either may be empty."""
    used, available = ranking.verdict.samples or ranking.samples or 0, ranking.verdict.samples_available
    if len(pairwise.leaders) == 1 or pairwise.withheld_pairs:
        return "", ""
    if ranking.verdict.leaders_are_one_model:
        return "those that tie are one model under several names, so there is nothing to settle", ""
    needed = pairwise.samples_needed(used)
    if needed is None:
        is_unequal = pairwise.unequal[pairwise.leaders[0], pairwise.leaders].any()
        return ("", "") if is_unequal else _without_a_gap_to_show(ranking, pairwise)
    first, *rivals = pairwise.leaders
    point = (
        f"if the true lead is the measured {gap_text(pairwise.leads[first, rivals].min())} points, "
        f"{'rates on ' if available is None else ''}about {needed:,} samples should settle it"
    )
    if available is None:
        return point, ""
    if needed > available:
        step = f"To try the {available:,} or so samples that there are, add settle=true." if used < available else ""
        return f"{point}, which is more than the data holds", step
    return point, "To settle it, add settle=true."


def _without_a_gap_to_show(ranking: Ranking, pairwise: PairwiseTests) -> tuple[str, str]:
    used, available = ranking.verdict.samples or ranking.samples or 0, ranking.verdict.samples_available
    if ranking.grouping and pairwise.lead > ROUNDING:
        seeds = min(map(ranking.grouping.seeds.count, ranking.verdict.leaders))
        point = f"{SMALL_NUMBERS.get(seeds, seeds)} seeds are too few to order the groups that tie"
        return point, "To order the groups that tie, train more seeds."
    if (pairwise.low != pairwise.high)[:, pairwise.leaders].any():
        return (
            "failed tries outweigh the gap, so more samples are unlikely to settle it",
            "Use attacks that run on all.",
        )
    level = "the first two are level on these samples" + " on average" * (len(pairwise.threats.rates) > 1)
    needed = pairwise.samples_needed(used, least_gap=0.01)
    if needed and needed > used:
        beyond = ", which is more than the data holds" if available and needed > available else ""
        return f"{level}, and if they differ by one point, about {needed:,} samples should settle it{beyond}", ""
    return f"{level}, so there is no telling how many would settle it", ""
