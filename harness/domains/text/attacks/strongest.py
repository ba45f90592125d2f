"""The default attack on texts."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from harness.attacks.method import ENOUGH_DRAWS
from harness.attacks.strongest import Strongest
from harness.attacks.traits import Traits
from harness.core.budgets import Measure
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import Queries
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import AdaptingAttack
from harness.domains.text.attacks.changes import Changes
from harness.domains.text.attacks.characters import Alphabet, Characters
from harness.domains.text.attacks.greedy import FIRST_BREADTH, GROWTH, Ending, broader, one_pass
from harness.domains.text.attacks.on_labels import search_on_labels
from harness.domains.text.attacks.synonyms import Synonyms

QUERIES = 1000
# Scores that have shown at most this many values are coarse.
FEW_VALUES = 8
# A turn of the labels' search may spend this share of the queries that are left.
LABELS_SHARE = 0.1


class StrongestOnTexts(Strongest, AdaptingAttack):
    """The passes of `characters` or `synonyms`. Where the scores guide them little, the labels' search takes over.

    Args:
        norm: What the budget counts: edits of `characters`, or the share of the `words` that become synonyms.
        alphabet: See `Characters`.
        access, queries, part, targeted: See `AdaptingAttack`.
    """

    norms = ("characters", "words")  # type: ignore[assignment]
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
        if attempt.access != "labels":
            yield from _on_scores(attempt, changes)
        yield from search_on_labels(attempt, changes)


def _on_scores(attempt: Attempt, changes: Changes) -> Search[None]:
    """It returns once the scores have nothing more to tell."""
    by_gradient = attempt.access == "gradients"
    breadth = FIRST_BREADTH
    ending = yield from one_pass(attempt, changes, breadth, by_gradient=by_gradient)
    if by_gradient:
        # A gradient may be zero or misleading, so the later passes rank as the better of these two did.
        reached = attempt.best_loss
        ending = yield from one_pass(attempt, changes, breadth, by_gradient=False)
        by_gradient = attempt.best_loss <= reached and attempt.has_had_a_gradient
    while ending is Ending.NARROW:
        is_flat = attempt.distinct_losses <= 1
        # A pass that is broader than this may take all the queries.
        is_last_chance = breadth == GROWTH * FIRST_BREADTH
        if is_flat or (is_last_chance and (attempt.doubts_luck or attempt.distinct_losses <= FEW_VALUES)):
            yield from search_on_labels(attempt, changes, (1 - LABELS_SHARE) * attempt.queries_left)
            if attempt.distinct_losses <= 1:
                return
        breadth = broader(attempt, changes, breadth)
        ending = yield from one_pass(attempt, changes, breadth, by_gradient=by_gradient)
