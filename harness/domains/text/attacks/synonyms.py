"""Swapping words for their synonyms."""

import math

from harness.core.budgets import Measure
from harness.core.dataset import Dataset
from harness.core.errors import imported
from harness.core.fields import Count
from harness.domains.text.attacks import greedy
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import AdaptingAttack
from harness.domains.text.attacks.draft import Changes, Draft
from harness.domains.text.batches import Text
from harness.domains.text.language.segments import count_words, split_words
from harness.domains.text.language.thesaurus import synonyms_in
from harness.domains.text.language.wordnet import open_wordnet


class Synonyms(AdaptingAttack):
    """Swaps one English word at a time for a synonym from WordNet, in the same part of speech and inflection.

    WordNet was first used for this by Ren, Deng, He and Che 2019, "Generating Natural Language Adversarial Examples
    through Probability Weighted Word Saliency", https://aclanthology.org/P19-1103

    Args:
        eps: The largest share of the words that are swapped, rounded down to whole words. Default: 0.25.
        senses: How many of a word's commonest senses give synonyms. More make the attack stronger, and change more
            meanings.
    """

    kind = "synonyms"
    revision = 2
    library = "lemminflect"
    unchanged_fix = (
        "It swaps only English words, and needs a budget that allows one swap. Raise attack.eps, or use "
        "attack=characters."
    )
    senses: Count = 2

    @property
    def measure(self) -> Measure:
        return "words"

    def identity(self, dataset: Dataset) -> str:
        for library in ("lemminflect", "inflect"):
            imported(library, "text")
        return f"{super().identity(dataset)}+{open_wordnet().hash[:16]}"

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        yield from greedy.search(attempt, self.changes(attempt, budget))

    def changes(self, attempt: Attempt, budget: float) -> Changes:
        draft = Draft.of(attempt.clean, split_words)
        wordnet = open_wordnet()
        synonyms = [options for part in attempt.clean for options in synonyms_in(part, wordnet, self.senses)]

        def options(place: int, word: str) -> tuple[str, ...]:
            return synonyms[place] if word == draft.pieces[place] else ()

        places = [place for place in draft.within(attempt.spans) if synonyms[place]]
        most = _swaps(attempt.clean, budget)
        return Changes(draft, places, options, min(most, len(places)))


def _swaps(text: Text, budget: float) -> int:
    # Without the slack, 0.29 × 100 would round down to 28.
    return math.floor(budget * count_words(text) + 1e-9)
