"""What the verdict says of false positives, under `evade`."""

from itertools import permutations

from harness.analysis.rank.pairwise import PairwiseTests
from harness.report.wording.figures import counted, rate_bounds_text

EQUAL_RATE_ADVICE = "To compare them at an equal rate, evaluate each with the same model.false_positive_rate."


def first_withheld(pairwise: PairwiseTests) -> tuple[int, int]:
    """Return the withheld pair that the verdict speaks of: if possible, one whose leader surely flags more."""
    tests = pairwise.false_positives
    assert tests is not None
    return min(pairwise.withheld_pairs, key=lambda pair: not tests.higher[pair])


def withheld_headline(pairwise: PairwiseTests) -> str:
    """Say why a lead in recall is no win."""
    tests, pair = pairwise.false_positives, first_withheld(pairwise)
    assert tests is not None
    if tests.higher[pair]:
        cause = "it also flags more harmless samples"
    elif tests.samples:
        cause = f"{counted(tests.samples, 'harmless sample')} cannot rule out that it flags far more of those"
    else:
        cause = "the data has no harmless samples, so it might flag everything"
    return f"No winner: {pairwise.names[pair[0]]} catches more than {pairwise.names[pair[1]]}, but {cause}"


def unequal_rates_text(pairwise: PairwiseTests) -> str:
    """Count the further withheld pairs, or name one of those that tie in recall which flags more than another."""
    if withheld := pairwise.withheld_pairs:
        return f"the same goes for {counted(len(withheld) - 1, 'more pair')}" if withheld[1:] else ""
    tests = pairwise.false_positives
    pairs = [pair for pair in permutations(pairwise.leaders, 2) if tests and tests.higher[pair]]
    if not (tests and pairs):
        return ""
    more, fewer = max(pairs, key=lambda pair: tests.rates.low[pair[0]] - tests.rates.low[pair[1]])
    first, second = (rate_bounds_text((tests.rates.low[unit], tests.rates.high[unit])) for unit in (more, fewer))
    return (
        f"of those that tie, {pairwise.names[more]} flags more harmless samples than {pairwise.names[fewer]} "
        f"({first}% against {second}%)"
    )


def false_positive_advice(pairwise: PairwiseTests) -> str:
    tests = pairwise.false_positives
    if not (tests and pairwise.withheld_pairs):
        return EQUAL_RATE_ADVICE if unequal_rates_text(pairwise) else ""
    if tests.higher[first_withheld(pairwise)]:
        return EQUAL_RATE_ADVICE
    if tests.samples:
        return f"Add harmless samples to the data, or settle=true if it has more. {EQUAL_RATE_ADVICE}"
    return "Add harmless samples to the data."
