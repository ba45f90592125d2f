"""The default attack on texts."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Literal, Self

from pydantic import model_validator

from harness.attacks.strongest import Strongest
from harness.core.budgets import Measure
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.domains.text.attacks.aimed import aimed_edits
from harness.domains.text.attacks.append import Append
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import StrongAttack
from harness.domains.text.attacks.characters import Alphabet, Characters
from harness.domains.text.attacks.combined import combined_search
from harness.domains.text.attacks.disguise import Disguise
from harness.domains.text.attacks.draft import Changes, Edit
from harness.domains.text.attacks.greedy import in_turn
from harness.domains.text.attacks.peeling import by_lexicon
from harness.domains.text.attacks.synonyms import Synonyms

# The lexicon suggests edits for this many pieces, those that speak most against the goal.
AIMED_PIECES = 100
# How often each kind of edit comes up: a piece's first, any single one, and the aimed ones of each cost.
PACES = (4, 2, 4, 3, 1)


class StrongestOnTexts(Strongest, StrongAttack):
    """Runs the search of `characters` or `synonyms`, and then lets new edits compete with the weakest of the best so
    far. This also works where the scores say little.

    Args:
        norm: The threat. `words` swaps synonyms, and `disguise` and `append` run the attack of that name.
        alphabet: The characters that an edit may write. Default: as in `characters`, with whole words from the data or
            the model's vocabulary.
    """

    norms = ("characters", "words", "disguise", "append")
    unchanged_fix = (
        "Raise attack.eps or attack.queries. With attack.norm=words, it swaps only English words. With append, the "
        "data needs texts of another class."
    )
    norm: Literal["characters", "words", "disguise", "append"] = "characters"
    alphabet: Alphabet | None = None

    @model_validator(mode="after")
    def _uses_its_alphabet(self) -> Self:
        if self.alphabet and self.norm != "characters":
            raise HarnessError(
                f"attack.alphabet is for edits of characters, and attack.norm={self.norm}. Leave one out."
            )
        return self

    @property
    def measure(self) -> Measure:
        return self.norm

    @property
    def is_unrestricted(self) -> bool:
        return self.alphabet is None

    @property
    def _named(self) -> Characters | Synonyms | Disguise | Append:
        """The named attack of this threat."""
        others = {"words": Synonyms, "disguise": Disguise, "append": Append}
        return Characters(alphabet=self.alphabet) if self.norm == "characters" else others[self.norm]()

    def identity(self, dataset: Dataset) -> str:
        version = super().identity(dataset)
        return version if self.norm == "characters" else f"{version}+{self._named.identity(dataset)}"

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        named = self._named
        if isinstance(named, StrongAttack):
            yield from named.search(attempt, budget)
            return
        changes = named.changes(attempt, budget)
        if changes.places and changes.most:
            yield from combined_search(attempt, changes, lambda: self._edits(attempt, changes))

    def _edits(self, attempt: Attempt, changes: Changes) -> Iterator[Edit]:
        """One edit of each piece, those that the lexicon suggests, and all the single ones take turns."""
        pieces = changes.clean.pieces
        ranked = by_lexicon(attempt, changes)
        firsts = (Edit(place, changes.options(place, pieces[place])[0]) for place in ranked)
        may_write_words = self.norm == "characters" and self.alphabet is None
        aimed = aimed_edits(changes, ranked[:AIMED_PIECES], attempt.lexicon) if may_write_words else []
        singles = (Edit(place, piece) for place, piece in in_turn(changes.clean, changes, ranked))
        kinds = zip(PACES, (firsts, singles, *aimed), strict=False)
        streams = (zip(count(0, 1 / pace), edits) for pace, edits in kinds)
        yield from (edit for _, edit in heapq.merge(*streams))
