"""What the verdict says of false positives, under `evade`."""

from itertools import permutations

from harness.analysis.rank.pairwise import PairwiseTests
from harness.core.words import Words
from harness.report.wording.figures import at_most, counted, percent, rate_bounds_text
from harness.report.wording.operating_points import EQUAL_RATE_ADVICE


def recalls_text(pairwise: PairwiseTests, first: int, second: int, words: Words) -> str:
    """Set two models' recalls under attack side by side, each with its false-positive rate."""
    threats, tests = pairwise.threats, pairwise.false_positives
    assert tests is not None
    ours, theirs = (percent((1 - pairwise.mean_high[unit], 1 - pairwise.mean_low[unit])) for unit in (first, second))
    mean = f", on average over {len(threats.rates)} threats," if len(threats.rates) > 1 else ""
    bound = at_most(not threats.is_weak)
    text = f"Its {words.robust}{mean} is {bound}{ours}%, against {theirs}% for {pairwise.names[second]}"
    if not tests.samples:
        return f"{text}."
    ours, theirs = (rate_bounds_text((tests.rates.low[unit], tests.rates.high[unit])) for unit in (first, second))
    return f"{text}, at a false-positive rate of {ours}% against {theirs}%."


def withheld_text(pairwise: PairwiseTests, words: Words) -> str:
    """Say why a lead in recall is no win, and what to do."""
    tests = pairwise.false_positives
    assert tests is not None
    pair, *others = sorted(pairwise.withheld_pairs, key=lambda pair: not tests.higher[pair])
    ahead, behind = (pairwise.names[index] for index in pair)
    if tests.higher[pair]:
        cause, advice = "it also flags more harmless samples", EQUAL_RATE_ADVICE
    elif tests.samples:
        cause = f"{counted(tests.samples, 'harmless sample')} cannot rule out that it flags far more of those"
        advice = f"Add harmless samples to the data, or settle=true if it has more. {EQUAL_RATE_ADVICE}"
    else:
        cause, advice = "the data has no harmless samples, so it might flag everything", "Add some to the data."
    more = f" The same goes for {counted(len(others), 'more pair')}." if others else ""
    return (
        f"No winner: {ahead} catches more than {behind}, but {cause}. {recalls_text(pairwise, *pair, words)}{more} "
        f"{advice}"
    )


def unequal_rates_text(pairwise: PairwiseTests) -> str:
    """Name one of those that tie in recall which flags more than another, if there is any."""
    tests = pairwise.false_positives
    pairs = [pair for pair in permutations(pairwise.leaders, 2) if tests and tests.higher[pair]]
    if not (tests and pairs) or pairwise.withheld_pairs:
        return ""
    more, fewer = max(pairs, key=lambda pair: tests.rates.low[pair[0]] - tests.rates.low[pair[1]])
    first, second = (rate_bounds_text((tests.rates.low[unit], tests.rates.high[unit])) for unit in (more, fewer))
    return (
        f"But {pairwise.names[more]} flags more harmless samples than {pairwise.names[fewer]} ({first}% against "
        f"{second}%). {EQUAL_RATE_ADVICE}"
    )
