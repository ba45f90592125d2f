"""Swapping words for their synonyms."""

import math

from harness.core.dataset import Dataset
from harness.core.errors import imported
from harness.core.fields import Count
from harness.domains.text.attacks import greedy
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import AdaptingAttack
from harness.domains.text.attacks.changes import Changes
from harness.domains.text.attacks.draft import Draft
from harness.domains.text.batches import Text, as_text
from harness.domains.text.thesaurus import synonyms_in
from harness.domains.text.wordnet import open_wordnet
from harness.domains.text.words import WORD, count_words

TEXTS_COUNTED = 2000
NOTABLE_SHARE = 0.05


class Synonyms(AdaptingAttack):
    """Swaps one English word at a time for a synonym from WordNet, in the same part of speech and inflection.

    WordNet was first used for this by Ren, Deng, He and Che 2019, "Generating Natural Language Adversarial Examples
    through Probability Weighted Word Saliency", https://aclanthology.org/P19-1103

    Args:
        senses: How many of a word's commonest senses give synonyms. More make it stronger, and change more meanings.
        access, queries, part, targeted: See `AdaptingAttack`.
    """

    kind = "synonyms"
    measure = "words"
    senses: Count = 2

    def identity(self, dataset: Dataset) -> str:
        imported("lemminflect", "text")
        return f"{super().identity(dataset)}+{open_wordnet().hash[:16]}"

    def notes_at(self, budget: float, dataset: Dataset) -> tuple[str, ...]:
        texts = dataset.test.inputs(slice(None, None, 1 + len(dataset.test) // TEXTS_COUNTED))
        share = sum(not _swaps(as_text(text), budget) for text in texts) / len(texts)
        if budget == 0 or share < NOTABLE_SHARE:
            return ()
        return (f"{share:.0%} of the texts are too short for this budget to allow one swap, so they hold untried.",)

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        draft = Draft.of(attempt.clean, WORD.split)
        wordnet = open_wordnet()
        synonyms = [options for part in attempt.clean for options in synonyms_in(part, wordnet, self.senses)]

        def options(place: int, word: str) -> tuple[str, ...]:
            return synonyms[place] if word == draft.pieces[place] else ()

        places = [place for place in draft.within(attempt.spans) if synonyms[place]]
        most = _swaps(attempt.clean, budget)
        yield from greedy.search(attempt, Changes(draft, places, options, min(most, len(places))))


def _swaps(text: Text, budget: float) -> int:
    # Without the slack, 0.29 × 100 would round down to 28.
    return math.floor(budget * count_words(text) + 1e-9)
