"""DeepWordBug."""

import random
import string

from harness.core.behaviour import Access
from harness.core.budgets import Measure
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import TextAttack
from harness.domains.text.attacks.draft import Draft
from harness.domains.text.language.segments import characters, split_words, words_in
from harness.domains.text.language.stop_words import STOP_WORDS

UNKNOWN = "[UNK]"


class DeepWordBug(TextAttack):
    """DeepWordBug ranks the words once, by putting `[UNK]` for each, and then gives each in turn the best of four
    random edits. As in TextAttack's recipe, stop words are left alone.

    Gao, Lanchantin, Soffa and Qi 2018, "Black-box Generation of Adversarial Text Sequences to Evade Deep Learning
    Classifiers", https://arxiv.org/abs/1801.04354

    Args:
        eps: The most edits of characters. Default: 30.
    """

    kind = "deepwordbug"
    revision = 2
    deterministic = False

    @property
    def measure(self) -> Measure:
        return "characters"

    @property
    def accesses(self) -> tuple[Access, Access]:
        return "scores", "scores"

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        draft = Draft.of(attempt.clean, split_words)
        words = [place for place in draft.within(attempt.spans) if _may_change(draft.pieces[place])]
        # Ranking a very long text must leave queries for the edits.
        words = words[: attempt.query_limit // 2]
        loss, *without = yield from attempt.probe([draft.text, *(draft.changed({at: UNKNOWN}).text for at in words)])
        importance = dict(zip(words, without, strict=True))
        for place in sorted(words, key=lambda place: -importance[place]):
            candidates = [draft.changed({place: word}) for word in _four_edits(draft.pieces[place], attempt.generator)]
            # One at a time, so that a success saves the others. The other texts keep the batches full.
            for candidate in candidates:
                (new_loss,) = yield from attempt.try_candidates([candidate.text])
                if new_loss > loss:
                    draft, loss = candidate, new_loss


def _may_change(piece: str) -> bool:
    """TextAttack leaves a single Latin letter alone. In other scripts, one character is often a whole word."""
    return (len(piece) > 1 or not piece.isascii()) and bool(words_in(piece)) and piece not in STOP_WORDS


def _four_edits(word: str, generator: random.Random) -> list[str]:
    """Return the word with two neighbours swapped, and a character replaced, deleted and inserted."""
    letters = characters(word)
    swap = generator.randrange(max(1, len(letters) - 1))
    replace, delete, insert = (generator.randrange(len(letters)) for _ in range(3))
    edits = [
        [*letters[:swap], *reversed(letters[swap : swap + 2]), *letters[swap + 2 :]],
        [*letters[:replace], generator.choice(string.ascii_letters), *letters[replace + 1 :]],
        [*letters[:delete], *letters[delete + 1 :]],
        [*letters[:insert], generator.choice(string.ascii_letters), *letters[insert:]],
    ]
    return list(map("".join, edits))
