"""The verdict's figures in words: the lead, its cost in clean accuracy, and what is proved of the order.

Each function takes the verdict's `pairwise` with the names that sentences use, and returns a sentence without its stop.
"""

from collections.abc import Sequence

import numpy as np

from harness.analysis.comparison import Ranking
from harness.analysis.rank.groups import mean_ends
from harness.analysis.rank.pairwise import ROUNDING, PairwiseTests
from harness.analysis.rank.pools import equal_terms
from harness.analysis.rank.verdict import Lead, ProvedOrder, Side
from harness.analysis.select.groups import short_key
from harness.report.wording.false_positives import first_withheld
from harness.report.wording.figures import at_most, counted, in_words, percent, rate_bounds_text
from harness.stats.estimates import Bounds

MOST_THREATS_NAMED = 2
OPEN = "neither proved safe nor broken"


def side_name(ranking: Ranking, pairwise: PairwiseTests, side: Side) -> str:
    """Name a model or a group, or the groups that share a value of the key that the lead is about."""
    lead = ranking.verdict.lead
    if lead and lead.key:
        return f"{short_key(lead.key)} {ranking.verdict.contrasts[lead.key].values[side[0]]}"
    return pairwise.names[side[0]]


def lead_sentence(ranking: Ranking, pairwise: PairwiseTests) -> str:
    opening, lead = _scope(pairwise), ranking.verdict.lead
    if pairwise.withheld_pairs:
        first, second = first_withheld(pairwise)
        return opening + _side_by_side(ranking, pairwise, [first], [second])
    if lead:
        return (
            f"{opening}{_side_by_side(ranking, pairwise, lead.ahead, lead.rivals[0])}: {_size(ranking, pairwise, lead)}"
        )
    leaders = pairwise.leaders
    broken = pairwise.mean_low[leaders].min(), pairwise.mean_high[leaders].max()
    widest = min(1.0, pairwise.order.bounds[np.ix_(leaders, leaders)].max())
    figure = _figure(ranking, pairwise, broken, "them")
    return f"{opening}{figure}, and differences of up to {gap_text(widest)} points remain possible"


def _scope(pairwise: PairwiseTests) -> str:
    threats = pairwise.threats
    if not threats.pools:
        return "on average, the " if len(threats.rates) > 1 else ""
    kinds, budgets = len({(pool.threat, pool.targeted) for pool in threats.pools}), len(threats.pools)
    if kinds == 1:
        return f"on average over {budgets} budgets, " if budgets > 1 else f"with {threats.pools[0].title}, "
    return f"on average over {kinds} threats{f' at {budgets} budgets in all' if budgets > kinds else ''}, "


def _side_by_side(ranking: Ranking, pairwise: PairwiseTests, first: Side, second: Side) -> str:
    ours, theirs = (
        mean_ends([(pairwise.mean_low[index], pairwise.mean_high[index]) for index in side]) for side in (first, second)
    )
    figure, rival = _figure(ranking, pairwise, ours, "it"), side_name(ranking, pairwise, second)
    if ranking.words.evaded:
        return f"{figure}, against {percent(_complement(theirs))}% for {rival}"
    return f"{figure}, and {rival} on {percent(theirs)}%"


def _figure(ranking: Ranking, pairwise: PairwiseTests, broken: Bounds, pronoun: str) -> str:
    """Word the figure that the verdict tests, of one contender (`it`) or of several (`them`)."""
    is_weak = pairwise.threats.is_weak
    if ranking.words.evaded:
        owner = "its" if pronoun == "it" else "their"
        return f"{owner} {ranking.words.robust} is {at_most(not is_weak)}{percent(_complement(broken))}%"
    samples = "the samples"
    if pairwise.threats.pools:
        # The table's accuracies are on other samples, with the clean errors.
        has_all = all(scores.low.shape[1] == ranking.samples for scores in pairwise.threats.scores)
        count = f"{ranking.samples:,} " if has_all else "tested "
        samples = f"the {count}samples that {'both' if len(ranking.models) == 2 else 'all'} get right"
    return f"attacks fool {pronoun} on {'at least ' if is_weak else ''}{percent(broken)}% of {samples}"


def _size(ranking: Ranking, pairwise: PairwiseTests, lead: Lead) -> str:
    ahead, behind = lead.ahead, lead.rivals[0]
    is_exact = not lead.key and (pairwise.low == pairwise.high)[:, [*ahead, *behind]].all()
    measured = pairwise.mean_low[behind].min() - pairwise.mean_high[ahead].max()
    terms = f" {equal_terms(pairwise.threats.pools)}" if lead.size < measured - ROUNDING else ""
    # A stronger attack may shrink the lead, so "at least" must not read as a bound on the true one.
    terms += " under these attacks" if pairwise.threats.is_weak and not is_exact else ""
    beyond = "beyond noise and the spread of seeds" if ranking.grouping else "beyond noise"
    return f"a lead of {'' if is_exact else 'at least '}{gap_text(lead.size)} points{terms}, {beyond}"


def clean_sentence(ranking: Ranking, pairwise: PairwiseTests) -> str:
    """Set the leader's clean accuracy against the best of its rivals'. A table of rates has none."""
    verdict, lead = ranking.verdict, ranking.verdict.lead
    if not verdict.profiles:
        return ""
    if ranking.words.evaded:
        return _recalls_and_rates(ranking, pairwise)
    if lead is None:
        return (
            f"their clean accuracy is {percent(_span([verdict.clean_accuracy([each]) for each in pairwise.leaders]))}%"
        )
    rival = verdict.more_accurate_rival or max(lead.rivals, key=verdict.clean_accuracy)
    ours, theirs = verdict.clean_accuracy(lead.ahead), verdict.clean_accuracy(rival)
    figures = f"{percent(ours)}% against {percent(theirs)}% for {side_name(ranking, pairwise, rival)}"
    if theirs[1] <= ours[0] + ROUNDING:
        return f"it costs no clean accuracy ({figures})"
    bound = "" if ours[0] == ours[1] and theirs[0] == theirs[1] else "up to "
    sentence = f"it costs {bound}{gap_text(theirs[1] - ours[0])} points of clean accuracy ({figures})"
    if verdict.more_accurate_rival is None:
        return sentence
    ours, theirs = verdict.robust_accuracy(lead.ahead), verdict.robust_accuracy(rival)
    return f"{sentence}, which leaves it behind under attack too ({percent(ours)}% against {percent(theirs)}%)"


def _recalls_and_rates(ranking: Ranking, pairwise: PairwiseTests) -> str:
    verdict, tests, lead = ranking.verdict, pairwise.false_positives, ranking.verdict.lead
    assert tests is not None
    sides: Sequence[Side] = [[each] for each in pairwise.leaders]
    if lead or pairwise.withheld_pairs:
        sides = [lead.ahead, lead.rivals[0]] if lead else [[each] for each in first_withheld(pairwise)]
    recalls = list(map(verdict.clean_accuracy, sides))
    rates = [(tests.rates.low[side].mean(), tests.rates.high[side].mean()) for side in sides]
    if not (lead or pairwise.withheld_pairs):
        recalls, rates = [_span(recalls)], [_span(rates)]
    owner = "its" if len(recalls) > 1 else "their"
    sentence = f"without an attack {owner} recall is {' against '.join(f'{percent(each)}%' for each in recalls)}"
    if not tests.samples:
        return sentence
    return f"{sentence}, at a false-positive rate of {' against '.join(f'{rate_bounds_text(each)}%' for each in rates)}"


def proof_clause(ranking: Ranking, pairwise: PairwiseTests) -> str:
    """Word the order that is proved on the verdict's samples, of the most robust pair that has one."""
    proved = [each for each in ranking.verdict.proved_order if each.is_on_verdicts_samples]
    if not proved:
        return ""
    order, more = _proved_order(proved, pairwise)
    better, worse = proved[0].better, proved[0].worse
    if _threats_proved(proved, worse, better):
        return f"{order}, so no attack can reverse either order on these samples{more}"
    beyond = "" if pairwise.order.better[better, worse] else ", though it may not hold on others"
    return f"{order}, so no attack can reverse that order on these samples{more}{beyond}"


def proof_remark(ranking: Ranking, pairwise: PairwiseTests) -> str:
    """Word an order that is proved only of the accuracies, whose samples are not the verdict's."""
    proved = [each for each in ranking.verdict.proved_order if not each.is_on_verdicts_samples]
    if not proved:
        return ""
    order, more = _proved_order(proved, pairwise)
    samples = f"the first {proved[0].pool.evidence.prefix:,} samples, where clean errors count too"
    return f"on {samples}, {order}{more}; the verdict is on those that all get right"


def _proved_order(proved: Sequence[ProvedOrder], pairwise: PairwiseTests) -> tuple[str, str]:
    """Word the first pair in both directions, and count the others, which may lie either way."""
    better, worse = proved[0].better, proved[0].worse
    order = f"proofs put {pairwise.names[better]} ahead of {pairwise.names[worse]}"
    order += f" with {_threats_proved(proved, better, worse)}"
    if reverse := _threats_proved(proved, worse, better):
        order += f", but behind it with {reverse}"
    others = len({frozenset((each.better, each.worse)) for each in proved}) - 1
    return order, f" (they also order {counted(others, 'other pair')})" if others else ""


def _threats_proved(proved: Sequence[ProvedOrder], better: int, worse: int) -> str:
    """Name the threats in which this order is proved, if there are any."""
    threats = [each.pool.title for each in proved if (each.better, each.worse) == (better, worse)]
    if len(threats) > MOST_THREATS_NAMED:
        return f"{threats[0]} and in {counted(len(threats) - 1, 'more threat')}"
    return in_words(threats) if threats else ""


def open_clause(ranking: Ranking, pairwise: PairwiseTests) -> str:
    """Say how much of a leader's figure a better attack could still take."""
    if (widest := ranking.verdict.widest_open_share) is None:
        return ""
    scope = f" with {widest.pool.title}" if len(pairwise.threats.pools) > 1 else ""
    name = pairwise.names[widest.contender]
    return f"for {name}, {gap_text(widest.share)}% of these samples are still open{scope}: {OPEN}"


def gap_text(difference: float) -> str:
    """Write a difference in points. One that is established must not print as zero."""
    points = 100 * difference
    return f"{points:.1f}" if points >= 0.1 else np.format_float_positional(points, 1, fractional=False, trim="-")


def _complement(share: Bounds) -> Bounds:
    return 1 - share[1], 1 - share[0]


def _span(figures: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in figures), max(high for _, high in figures)
