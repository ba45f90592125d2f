"""Disguising a few characters, so that a text reads the same to people but not to a filter."""

import heapq
import math
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any

from pydantic import BeforeValidator, field_validator

from harness.core.budgets import Measure
from harness.core.fields import as_list
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import StrongAttack
from harness.domains.text.attacks.combined import FEW_VALUES, combined_search
from harness.domains.text.attacks.disguiser import Disguiser, Style
from harness.domains.text.attacks.draft import Changes, Edit
from harness.domains.text.attacks.guessing import by_lexicon, guess, one_for_each_word
from harness.domains.text.language.disguises import KINDS, Kind
from harness.domains.text.threats import Disguises
from harness.protocol.threat import Threat

# A normalising step undoes these one by one. Whether it undoes the other kinds depends on what stands around them.
UNDONE_KINDS = ("lookalike", "invisible")
# Scores that differ by less than this share are the same but for rounding.
ROUNDING = 1e-5
# A text is cut at so many places to see how fine the scores are.
CUTS = 20
# If so many more look-alikes score just as the first in their word did, the model tells none of them apart.
LOOKALIKES_COMPARED = 20
# So many random sets of words show how closely their gains add up. The goal must be further off than this many errors.
SETS_COMPARED, SAFETY = 12, 2


class Disguise(StrongAttack):
    """Disguises the words that matter most, after finding out which disguises the model sees at all.

    The look-alikes and invisible characters are those of Boucher, Shumailov, Anderson and Papernot 2022, "Bad
    Characters: Imperceptible NLP Attacks", https://arxiv.org/abs/2106.09898

    Args:
        eps: The most characters that it replaces or inserts. The default is 3.
        kinds: Any of `lookalike`, `invisible`, `leet` and `spacing`.
        access, queries, part, targeted: See `AdaptingAttack`.
    """

    kind = "disguise"
    library = "confusable-homoglyphs"
    unchanged_fix = "Raise attack.eps or attack.queries, or add to attack.kinds. Leetspeak has only Latin letters."
    kinds: Annotated[tuple[Kind, ...], BeforeValidator(as_list)] = KINDS

    @field_validator("kinds")
    @classmethod
    def _in_one_order(cls, kinds: tuple[Kind, ...]) -> Any:
        if not kinds:
            raise ValueError(f"it should hold at least one of {', '.join(KINDS)}")
        return tuple(kind for kind in KINDS if kind in kinds)

    @property
    def measure(self) -> Measure:
        return "disguise"

    @property
    def is_unrestricted(self) -> bool:
        return self.kinds == KINDS

    def narrowed(self, threat: Threat) -> Threat:
        return Disguises(threat.norm, self.kinds)

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        # Each text begins with another kind, so that the examples show all those that work.
        kinds = random.Random("".join(attempt.clean)).sample(self.kinds, len(self.kinds))
        disguiser = Disguiser(attempt.clean, attempt.spans, kinds)
        if disguiser.styles and budget >= 1:
            yield from _search(attempt, disguiser, int(budget))


def _search(attempt: Attempt, disguiser: Disguiser, most: int) -> Search[None]:
    styles = disguiser.styles
    firsts = [(kind, number) for kind, number in styles if kind in UNDONE_KINDS and not number]
    undone_kinds = {kind for kind, _ in (yield from _undone(attempt, disguiser, firsts))}
    doubted = [(kind, number) for kind, number in styles if kind in undone_kinds]
    if seen := [style for style in styles if style not in doubted]:
        yield from guess(attempt, disguiser, seen, most)
    # A normalising step may have gaps.
    undone = yield from _undone(attempt, disguiser, doubted)
    if (more := [style for style in styles if style not in undone] or styles) != seen:
        seen = more
        yield from guess(attempt, disguiser, seen, most)
    if undone == styles and (yield from _is_surely_unmoved(attempt)):
        return

    # Coarse scores may hide what a disguise does, and a filter may act only on many. So none is ruled out.
    changes = disguiser.changes(most, seen, last_resorts=set(styles).difference(seen))
    has_fine_scores = attempt.distinct_losses > FEW_VALUES and not attempt.doubts_luck
    has_only_lookalikes = {kind for kind, _ in styles} == {"lookalike"}
    if has_fine_scores and has_only_lookalikes and (yield from _all_score_alike(attempt, changes)):
        changes = one_for_each_word(changes)
        if (yield from _is_out_of_reach(attempt, changes)):
            return
    yield from combined_search(attempt, changes, lambda: _edits(attempt, changes))


def _undone(attempt: Attempt, disguiser: Disguiser, styles: Sequence[Style]) -> Search[list[Style]]:
    """Return the styles that leave the model's answer as it was, even all over the text."""
    styles = styles[: attempt.queries_left // 4]
    if not styles:
        return []
    clean, *losses = yield from attempt.probe([attempt.clean, *map(disguiser.everywhere, styles)])
    return [style for style, loss in zip(styles, losses, strict=True) if math.isclose(loss, clean, rel_tol=ROUNDING)]


def _is_surely_unmoved(attempt: Attempt) -> Search[bool]:
    """Say whether no try has moved the scores, although they are fine enough to follow any cut of the text."""
    if attempt.access == "labels" or attempt.doubts_luck:
        return False
    shares = (cut / CUTS for cut in range(1, CUTS))
    cuts = [tuple(part[: math.ceil(share * len(part))] for part in attempt.clean) for share in shares]
    clean, *losses = yield from attempt.probe([attempt.clean, *cuts])
    is_fine = len({f"{loss:.4g}" for loss in losses}) > FEW_VALUES
    return is_fine and math.isclose(attempt.best_loss, clean, rel_tol=ROUNDING)


def _all_score_alike(attempt: Attempt, changes: Changes) -> Search[bool]:
    """Say whether other disguises of a word score just as its first does, as they do if the word is then unknown."""
    draft = changes.clean
    others = list(islice(_edits(attempt, changes), len(changes.places), len(changes.places) + LOOKALIKES_COMPARED))
    firsts = [Edit(edit.place, changes.options(edit.place, draft.pieces[edit.place])[0]) for edit in others]
    texts = [draft.changed({edit.place: edit.piece}).text for edit in (*firsts, *others)]
    losses = yield from attempt.try_candidates(texts)
    return losses[: len(firsts)] == losses[len(firsts) :]


def _is_out_of_reach(attempt: Attempt, changes: Changes) -> Search[bool]:
    """Say whether the words' gains add up so closely that no set of them can do much better than the best so far."""
    draft = changes.clean
    edits = list(_edits(attempt, changes))
    clean, *alone = yield from attempt.probe([draft.text, *(draft.changed({at: new}).text for at, new, _ in edits)])
    gains = {edit: loss - clean for edit, loss in zip(edits, alone, strict=True)}
    sets = [sorted(edits, key=lambda edit: -gains[edit])[: changes.most]]
    sets += [attempt.generator.sample(edits, len(sets[0])) for _ in range(SETS_COMPARED)]
    losses = yield from attempt.try_candidates([draft.changed({at: new for at, new, _ in each}).text for each in sets])
    errors = (abs(loss - clean - sum(map(gains.__getitem__, each))) for each, loss in zip(sets, losses, strict=True))
    return all(attempt.best_loss + SAFETY * error < 0 for error in errors)


def _edits(attempt: Attempt, changes: Changes) -> Iterator[Edit]:
    """Yield each piece's first disguise, and then all others: sooner if it is long, or speaks against the goal."""
    places = by_lexicon(attempt, changes)

    def turns(rank: int, place: int) -> Iterator[tuple[float, int, Edit]]:
        piece = changes.clean.pieces[place]
        for number, option in enumerate(changes.options(place, piece)):
            yield number * (1 + rank / len(places)) / len(piece), rank, Edit(place, option)

    return (edit for *_, edit in heapq.merge(*(turns(rank, place) for rank, place in enumerate(places))))
