"""A few edits of single characters."""

import random
import string
from collections import Counter
from functools import lru_cache
from itertools import chain, pairwise, zip_longest
from typing import Annotated

from pydantic import Field

from harness.core.budgets import Measure
from harness.domains.text.attacks import greedy
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import AdaptingAttack
from harness.domains.text.attacks.draft import Changes, Draft
from harness.domains.text.language.segments import characters, token_spans

LONGEST_PIECE = 16
# A long Chinese text has thousands of different characters, and a word's edits are listed for each in the alphabet.
MOST_OWN_CHARACTERS = 100
Alphabet = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]


class Characters(AdaptingAttack):
    """Inserts, deletes or replaces one character at a time, in the words that matter most. The words are ranked again
    after each edit.

    It ranks by the gradient where the model has one, and otherwise by leaving words out.

    Ranking anew follows Abad Rocamora et al. 2024, "Revisiting Character-level Adversarial Attacks for Language
    Models", https://arxiv.org/abs/2405.04346

    Args:
        eps: The most edits of characters. Default: 3.
        alphabet: The characters that an edit may write. Default: a to z, the space, and the text's 100 commonest.
    """

    kind = "characters"
    revision = 2
    alphabet: Alphabet | None = None

    @property
    def measure(self) -> Measure:
        return "characters"

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        yield from greedy.search(attempt, self.changes(attempt, budget))

    def changes(self, attempt: Attempt, budget: float) -> Changes:
        draft = Draft.of(attempt.clean, word_pieces)
        own = Counter(chain.from_iterable(map(characters, attempt.clean))).most_common(MOST_OWN_CHARACTERS)
        letters = characters(self.alphabet) if self.alphabet else chain(string.ascii_lowercase, " ", dict(own))
        alphabet = tuple(sorted(set(letters)))
        return Changes(draft, draft.within(attempt.spans), lambda _, piece: single_edits(piece, alphabet), int(budget))


def word_pieces(part: str) -> list[str]:
    """Return each word with the spaces after it. A very long word is cut into several."""
    starts = []
    for start, end in token_spans(part):
        letters = characters(part[start:end])
        for at in range(0, len(letters), LONGEST_PIECE):
            starts.append(start)
            start += sum(map(len, letters[at : at + LONGEST_PIECE]))
    return [part[start:end] for start, end in pairwise([0, *starts[1:], len(part)])]


@lru_cache(maxsize=1024)
def single_edits(piece: str, alphabet: tuple[str, ...]) -> tuple[str, ...]:
    """Return every string at one edit from it.

    The kinds of edit take turns, each in an order that only looks random.
    """
    letters = characters(piece)
    cuts = [("".join(letters[:at]), letter, "".join(letters[at + 1 :])) for at, letter in enumerate(letters)]
    # A character of several code points may also lose one of them, as a letter loses its accent.
    deletions = [start + old[:at] + old[at + 1 :] + rest for start, old, rest in cuts for at in range(1, len(old))]
    deletions += [start + rest for start, _, rest in cuts]
    replacements = [start + new + rest for start, _, rest in cuts for new in alphabet]
    insertions = [start + new + old + rest for start, old, rest in [*cuts, (piece, "", "")] for new in alphabet]
    generator = random.Random(piece)
    for edits in (deletions, replacements, insertions):
        generator.shuffle(edits)
    in_turn = chain.from_iterable(zip_longest(replacements, deletions, insertions))
    return tuple(edit for edit in dict.fromkeys(in_turn) if edit not in (None, piece))
