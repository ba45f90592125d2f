"""The default attack on texts: a few edits of single characters."""

import random
import re
import string
from functools import lru_cache
from itertools import chain, zip_longest
from typing import Annotated

from pydantic import Field

from harness.domains.text.attacks import greedy
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import AdaptingAttack
from harness.domains.text.attacks.changes import Changes
from harness.domains.text.attacks.draft import Draft

# A word with the spaces after it. Scripts without spaces are cut into short runs.
PIECE = re.compile(r"\s*\S{1,16}\s*")


class Characters(AdaptingAttack):
    """Inserts, deletes or replaces one character at a time, and ranks the words again after each edit.

    It ranks by the gradient where the model has one, and otherwise by leaving words out. Ranking anew follows Abad
    Rocamora et al. 2024, "Revisiting Character-level Adversarial Attacks for Language Models",
    https://arxiv.org/abs/2405.04346

    Args:
        alphabet: The characters that it may write. The default is a to z, the space, and those of the text.
        access, queries, part, targeted: See `AdaptingAttack`.
    """

    kind = "characters"
    measure = "characters"
    alphabet: Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")] | None = None

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        draft = Draft.of(attempt.clean, PIECE.findall)
        alphabet = "".join(sorted(set(self.alphabet or chain(string.ascii_lowercase, " ", *attempt.clean))))
        changes = Changes(
            draft, draft.within(attempt.spans), lambda _, piece: single_edits(piece, alphabet), int(budget)
        )
        yield from greedy.search(attempt, changes)


@lru_cache(maxsize=1024)
def single_edits(piece: str, alphabet: str) -> tuple[str, ...]:
    """Every string at one edit from it. The kinds of edit take turns, each in an order that only looks random."""
    cuts = [(piece[:at], piece[at:]) for at in range(len(piece) + 1)]
    deletions = [start + rest[1:] for start, rest in cuts if rest]
    replacements = [start + letter + rest[1:] for start, rest in cuts if rest for letter in alphabet]
    insertions = [start + letter + rest for start, rest in cuts for letter in alphabet]
    generator = random.Random(piece)
    for edits in (deletions, replacements, insertions):
        generator.shuffle(edits)
    in_turn = chain.from_iterable(zip_longest(replacements, deletions, insertions))
    return tuple(edit for edit in dict.fromkeys(in_turn) if edit not in (None, piece))
