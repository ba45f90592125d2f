"""The default attack on texts."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Literal, Self

from pydantic import model_validator

from harness.attacks.strongest import Strongest
from harness.core.budgets import Measure
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import Queries
from harness.domains.text.attacks.aimed import aimed_edits
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import AdaptingAttack
from harness.domains.text.attacks.characters import Alphabet, Characters
from harness.domains.text.attacks.draft import Changes, Edit
from harness.domains.text.attacks.exchange import Exchange
from harness.domains.text.attacks.greedy import FIRST_BREADTH, Ending, broader, in_turn, one_pass
from harness.domains.text.attacks.judges import ByLabels, ByScores, NoHandicap
from harness.domains.text.attacks.on_labels import search_on_labels
from harness.domains.text.attacks.synonyms import Synonyms
from harness.protocol.traits import ENOUGH_DRAWS, Traits

QUERIES = 1000
# Scores that have shown at most this many values are coarse.
FEW_VALUES = 8
# The shares of the queries that are left: for a turn of the labels' search, and for the exchange before the broader
# passes, or where the scores are too flat for those.
LABELS_SHARE = 0.1
EXCHANGE_SHARE, FLAT_EXCHANGE_SHARE = 0.6, 0.9
# The lexicon suggests edits for this many pieces, those that speak most against the goal.
AIMED_PIECES = 100
# How often each kind of edit comes up: a piece's first, any single one, and the aimed ones of each cost.
PACES = (4, 2, 4, 3, 1)


class StrongestOnTexts(Strongest, AdaptingAttack):
    """The passes of `characters` or `synonyms`, and an `Exchange`, which goes by labels where the scores say little.

    Args:
        norm: What the budget counts: edits of `characters`, or the share of the `words` that become synonyms.
        alphabet: The characters that it may write. Without one, it writes those of `characters`, and words of the data
            or of the model's vocabulary.
        access, queries, part, targeted: See `AdaptingAttack`.
    """

    norms = ("characters", "words")
    doubts_luck = True
    unchanged_fix = "Raise attack.eps or attack.queries. With attack.norm=words, it swaps only English words."
    norm: Literal["characters", "words"] = "characters"
    queries: Queries = QUERIES
    alphabet: Alphabet | None = None

    @model_validator(mode="after")
    def _uses_its_alphabet(self) -> Self:
        if self.alphabet and self.norm == "words":
            raise HarnessError("attack.alphabet is for edits of characters, and attack.norm=words. Leave one out.")
        return self

    @property
    def measure(self) -> Measure:
        return self.norm

    @property
    def traits(self) -> Traits:
        traits = super().traits
        strong = self.queries >= QUERIES and self.alphabet is None and self.part == "both"
        return replace(traits, method=traits.method.model_copy(update={"strong": strong, "draws": ENOUGH_DRAWS}))

    @property
    def _editor(self) -> Characters | Synonyms:
        return Characters(alphabet=self.alphabet) if self.norm == "characters" else Synonyms()

    def identity(self, dataset: Dataset) -> str:
        version = super().identity(dataset)
        return version if self.norm == "characters" else f"{version}+{self._editor.identity(dataset)}"

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        changes = self._editor.changes(attempt, budget)
        if not (changes.places and changes.most):
            return
        if attempt.access == "labels":
            yield from self._on_labels(attempt, changes, FLAT_EXCHANGE_SHARE)
        else:
            yield from self._on_scores(attempt, changes)
        yield from search_on_labels(attempt, changes)

    def _on_scores(self, attempt: Attempt, changes: Changes) -> Search[None]:
        """It returns once the scores have nothing more to tell."""
        by_gradient = attempt.access == "gradients"
        breadth = FIRST_BREADTH
        ending = yield from one_pass(attempt, changes, breadth, by_gradient=by_gradient)
        if by_gradient:
            # A gradient may be zero or misleading, so the later passes rank as the better of these two did.
            reached = attempt.best_loss
            ending = yield from one_pass(attempt, changes, breadth, by_gradient=False)
            by_gradient = attempt.best_loss <= reached and attempt.has_had_a_gradient
        exchange = Exchange(attempt, changes, self._edits(attempt, changes), ByScores(attempt))
        # One round shows how fine the scores are.
        yield from exchange.run(attempt.queries_left - 1)
        if attempt.distinct_losses <= 1:
            yield from self._on_labels(attempt, changes, FLAT_EXCHANGE_SHARE)
            return
        if attempt.doubts_luck or attempt.distinct_losses <= FEW_VALUES:
            yield from self._on_labels(attempt, changes, EXCHANGE_SHARE)
        else:
            yield from exchange.run((1 - EXCHANGE_SHARE) * attempt.queries_left)
        while ending is Ending.NARROW:
            breadth = broader(attempt, changes, breadth)
            ending = yield from one_pass(attempt, changes, breadth, by_gradient=by_gradient)
        yield from exchange.run()

    def _on_labels(self, attempt: Attempt, changes: Changes, share: float) -> Search[None]:
        """The exchange may spend this share of the queries that the labels' search leaves."""
        yield from search_on_labels(attempt, changes, (1 - LABELS_SHARE) * attempt.queries_left)
        with suppress(NoHandicap):
            exchange = Exchange(attempt, changes, self._edits(attempt, changes), ByLabels(attempt))
            yield from exchange.run((1 - share) * attempt.queries_left)

    def _edits(self, attempt: Attempt, changes: Changes) -> Iterator[Edit]:
        """One edit of each piece, those that the lexicon suggests, and all the single ones take turns."""
        pieces = changes.clean.pieces
        ranked = sorted(changes.places, key=lambda place: attempt.lexicon.weight(pieces[place]))
        firsts = (Edit(place, changes.options(place, pieces[place])[0]) for place in ranked)
        may_write_words = self.norm == "characters" and self.alphabet is None
        aimed = aimed_edits(changes, ranked[:AIMED_PIECES], attempt.lexicon) if may_write_words else []
        singles = (Edit(place, piece) for place, piece in in_turn(changes.clean, changes, ranked))
        kinds = zip(PACES, (firsts, singles, *aimed), strict=False)
        streams = (zip(count(0, 1 / pace), edits) for pace, edits in kinds)
        yield from (edit for _, edit in heapq.merge(*streams))
