"""Greedy passes, an `Exchange` and the search on labels in turn, as far as the model's answers suit each."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.draft import Changes, Edit
from harness.domains.text.attacks.exchange import Exchange
from harness.domains.text.attacks.greedy import FIRST_BREADTH, Ending, broader, one_pass
from harness.domains.text.attacks.judges import ByLabels, ByScores, NoHandicap
from harness.domains.text.attacks.on_labels import search_on_labels
from harness.domains.text.attacks.peeling import try_culprits

# Scores that have shown at most this many values are coarse.
FEW_VALUES = 8
# The shares of the queries that are left: for a turn of the labels' search, and for the exchange before the broader
# passes, or where the scores are too flat for those.
LABELS_SHARE = 0.1
EXCHANGE_SHARE, FLAT_EXCHANGE_SHARE = 0.6, 0.9
# With only this share of the clean margin left, the scores lead well, and words that hide each other can wait.
NEAR = 0.25

# Gives the edits for an exchange, the most promising first.
EditSource = Callable[[], Iterator[Edit]]


def combined_search(attempt: Attempt, changes: Changes, edits: EditSource) -> Search[None]:
    if attempt.access == "labels":
        yield from _on_labels(attempt, changes, edits, FLAT_EXCHANGE_SHARE)
    else:
        yield from _on_scores(attempt, changes, edits)
    yield from search_on_labels(attempt, changes)


def _on_scores(attempt: Attempt, changes: Changes, edits: EditSource) -> Search[None]:
    """It returns once the scores have nothing more to tell."""
    by_gradient = attempt.access == "gradients"
    breadth = FIRST_BREADTH
    ending = yield from one_pass(attempt, changes, breadth, by_gradient=by_gradient)
    if by_gradient:
        # A gradient may be zero or misleading, so the later passes rank as the better of these two did.
        reached = attempt.best_loss
        ending = yield from one_pass(attempt, changes, breadth, by_gradient=False)
        by_gradient = attempt.best_loss <= reached and attempt.has_had_a_gradient
    exchange = Exchange(attempt, changes, edits(), ByScores(attempt))
    # One round shows how fine the scores are.
    yield from exchange.run(attempt.queries_left - 1)
    # Counted now, since scores that move only once every word is spoilt cannot guide a few edits.
    distinct = attempt.distinct_losses
    (clean,) = yield from attempt.probe([attempt.clean])
    if attempt.best_loss < NEAR * clean:
        yield from try_culprits(attempt, changes)
    if distinct <= 1:
        yield from _on_labels(attempt, changes, edits, FLAT_EXCHANGE_SHARE)
        return
    if attempt.doubts_luck or distinct <= FEW_VALUES:
        yield from _on_labels(attempt, changes, edits, EXCHANGE_SHARE)
    else:
        yield from exchange.run((1 - EXCHANGE_SHARE) * attempt.queries_left)
    yield from try_culprits(attempt, changes)
    while ending is Ending.NARROW:
        breadth = broader(attempt, changes, breadth)
        ending = yield from one_pass(attempt, changes, breadth, by_gradient=by_gradient)
        # Fine scores can mislead too.
        yield from search_on_labels(attempt, changes, (1 - LABELS_SHARE) * attempt.queries_left)
    yield from exchange.run()


def _on_labels(attempt: Attempt, changes: Changes, edits: EditSource, share: float) -> Search[None]:
    """The exchange may spend this share of the queries that the labels' search leaves."""
    yield from search_on_labels(attempt, changes, (1 - LABELS_SHARE) * attempt.queries_left)
    spared = (1 - share) * attempt.queries_left
    with suppress(NoHandicap):
        # One handicap may hide a small gain, so an exchange that gets through all edits is repeated with another.
        for _ in range(2):
            yield from Exchange(attempt, changes, edits(), ByLabels(attempt)).run(spared)
