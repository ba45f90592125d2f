"""Telling which of some texts are nearer to fooling the model than another, by scores or by labels alone."""

from collections.abc import Sequence
from typing import Protocol

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.batches import Text

# A handicap is drawn from this many of the lexicon's commonest words, and has at most that many.
HANDICAP_WORDS, LONGEST_HANDICAP = 200, 64
# Ever weaker words then narrow the gap to the boundary. Each is drawn below such a share of the ranks by weight.
# The weakest are left out, since a word that the lexicon misjudges widens the gap.
FILLERS = (0.6, 0.5, 0.4, 0.3, 0.2, 0.2)


class Judge(Protocol):
    def better(self, than: Text, texts: Sequence[Text]) -> Search[list[int]]:
        """Return the indices of the better texts, the best first. One that fools the model ends the search."""


class NoHandicap(Exception):
    """The lexicon's words do not turn the label."""


class ByScores:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def better(self, than: Text, texts: Sequence[Text]) -> Search[list[int]]:
        (bar,) = yield from self._attempt.probe([than])
        losses = yield from self._attempt.try_candidates(texts)
        return sorted((index for index, loss in enumerate(losses) if loss > bar), key=lambda index: -losses[index])


class ByLabels:
    """Puts words before a text until it all but fools the model. Another text that fools it after those is better."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._part = next(part for part, (start, end) in enumerate(attempt.spans) if start < end)
        words = attempt.lexicon.common[:HANDICAP_WORDS]
        if not words:
            raise NoHandicap
        self._steps = attempt.generator.choices(words, k=LONGEST_HANDICAP)
        self._fillers = sorted(words, key=attempt.lexicon.weight)
        self._handicaps: dict[Text, list[str]] = {}

    def better(self, than: Text, texts: Sequence[Text]) -> Search[list[int]]:
        """As in quicksort, one of the better texts becomes the bar for the others."""
        left, ranked = list(range(len(texts))), list[int]()
        while left:
            handicap = yield from self._handicap(than)
            losses = yield from self._attempt.probe([self._after(handicap, texts[index]) for index in left])
            passed = [index for index, loss in zip(left, losses, strict=True) if loss > 0]
            ranked = passed + [index for index in ranked if index not in passed]
            if not passed:
                break
            than, left = texts[passed[0]], passed[1:]
            yield from self._attempt.try_candidates([than])
        return ranked

    def _handicap(self, text: Text) -> Search[list[str]]:
        """Return words after which the text only just fails to fool the model."""
        if text in self._handicaps:
            return self._handicaps[text]
        harmless, fooling = 0, len(self._steps)
        while fooling - harmless > 1:
            middle = (harmless + fooling) // 2
            fools = yield from self._fools(self._steps[:middle], text)
            harmless, fooling = (harmless, middle) if fools else (middle, fooling)
        if not (yield from self._fools(self._steps[:fooling], text)):
            raise NoHandicap
        words = self._steps[:harmless]
        for share in FILLERS:
            filler = self._fillers[int(share * self._attempt.generator.uniform(0.5, 1) * len(self._fillers))]
            if not (yield from self._fools([*words, filler], text)):
                words.append(filler)
        self._handicaps[text] = words
        return words

    def _fools(self, handicap: list[str], text: Text) -> Search[bool]:
        (loss,) = yield from self._attempt.probe([self._after(handicap, text)])
        return loss > 0

    def _after(self, handicap: list[str], text: Text) -> Text:
        return tuple(" ".join([*handicap, part]) if index == self._part else part for index, part in enumerate(text))
