"""Harmless words after an unchanged text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations_with_replacement, cycle, islice

from harness.core.budgets import Measure
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import StrongAttack
from harness.domains.text.attacks.combined import FEW_VALUES
from harness.domains.text.attacks.judges import ByLabels, ByScores, Judge, NoHandicap
from harness.domains.text.batches import Text

FIRST_WORDS, WORDS_PER_ROUND = 16, 48
# Of the words that beat the weakest one, so many compete for the next place too.
RUNNERS_UP = 4
# With labels, the shares of the queries left for repeating each word, and then for the exchange.
REPEATS_SHARE, EXCHANGE_SHARE = 0.15, 0.7

# Words, each with the part of the text that it follows.
Padding = Sequence[tuple[int, str]]


class Append(StrongAttack):
    """Adds harmless words after the unchanged text. The words come from the data's texts in the classes that would be a
    success.

    New words compete with the weakest so far.

    This is the good word attack of Lowd and Meek 2005, "Good Word Attacks on Statistical Spam Filters".

    Args:
        eps: The most words that are added. Default: 8.
    """

    kind = "append"
    unchanged_fix = (
        "It takes its words from the texts of another class, and adds none where the model has stopped reading. Give "
        "it data with harmless texts too, or raise model.max_length."
    )

    @property
    def measure(self) -> Measure:
        return "append"

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        # Words after a text that is cut off would test nothing.
        ends = zip(attempt.clean, attempt.spans, strict=True)
        parts = [index for index, (part, (_, end)) in enumerate(ends) if end >= len(part.rstrip())]
        rankings = [
            [(part, word) for word in words[: attempt.query_limit] for part in parts]
            for words in attempt.lexicon.paddings
        ]
        if rankings[0] and budget >= 1:
            yield from _Padder(attempt, rankings, int(budget)).search()


class _Padder:
    def __init__(self, attempt: Attempt, rankings: Sequence[Padding], most: int) -> None:
        """Each ranking has the likeliest words first, by another guess at the model."""
        self._attempt = attempt
        self._words = list(dict.fromkeys(chain.from_iterable(zip(*rankings, strict=True))))
        self._most = most
        self._guesses = [list(islice(cycle(top), most)) for words in rankings for top in (words, words[:1])]
        self._best = self._guesses[0]

    def search(self) -> Search[None]:
        attempt, words = self._attempt, self._words
        for size in sorted({self._most >> halvings for halvings in range(self._most.bit_length())}):
            yield from self._try(guess[:size] for guess in self._guesses)
        if attempt.access != "labels":
            losses = yield from attempt.probe(list(map(self._text, self._guesses)))
            self._best = self._guesses[losses.index(max(losses))]
            yield from self._offer(ByScores(attempt), words[:FIRST_WORDS])
        # One word over and over is best against a model that adds up its words' weights.
        repeats = ([word] * self._most for word in words)
        if attempt.distinct_losses > FEW_VALUES and not attempt.doubts_luck:
            yield from self._exchange_best_repeated()
            yield from self._exchange(ByScores(attempt), words[FIRST_WORDS:])
        else:
            yield from self._try(islice(repeats, int(REPEATS_SHARE * attempt.queries_left)))
            if attempt.access != "labels":
                yield from self._exchange(ByScores(attempt), words[FIRST_WORDS:], attempt.queries_left / 2)
            with suppress(NoHandicap):
                yield from self._exchange(ByLabels(attempt), words, (1 - EXCHANGE_SHARE) * attempt.queries_left)
        yield from self._try(repeats)
        yield from self._try(self._all_paddings())

    def _exchange_best_repeated(self) -> Search[None]:
        """Measure each word by repeating it, since once may show nothing, and offer the best of each round."""
        for start in range(0, len(self._words), WORDS_PER_ROUND):
            words = self._words[start : start + WORDS_PER_ROUND]
            losses = yield from self._attempt.try_candidates([self._text([word] * self._most) for word in words])
            ranked = sorted(words, key=lambda word: -losses[words.index(word)])
            yield from self._offer(ByScores(self._attempt), ranked[:RUNNERS_UP])

    def _exchange(self, judge: Judge, words: Padding, spared: float = -1) -> Search[None]:
        """It begins no round once only `spared` queries are left."""
        for start in range(0, len(words), WORDS_PER_ROUND):
            if self._attempt.queries_left > spared:
                yield from self._offer(judge, words[start : start + WORDS_PER_ROUND])

    def _offer(self, judge: Judge, words: Padding) -> Search[None]:
        """Put the best of these words in the place of the weakest, for as long as that helps."""
        # A random model could seem to improve for ever.
        for _ in range(2 * self._most):
            place = yield from self._weakest(judge)
            rivals = [[*self._best[:place], word, *self._best[place + 1 :]] for word in words]
            better = yield from judge.better(self._text(self._best), list(map(self._text, rivals)))
            if not better:
                return
            self._best = rivals[better[0]]
            words = [words[index] for index in better[:RUNNERS_UP]]

    def _weakest(self, judge: Judge) -> Search[int]:
        """Return the place whose word is missed least. Only the last of each word's places is tried."""
        places = sorted({word: place for place, word in enumerate(self._best)}.values())[::-1][:FIRST_WORDS]
        without = [self._text(self._best[:place] + self._best[place + 1 :]) for place in places]
        better = (yield from judge.better(without[0], without[1:])) if len(places) > 1 else []
        return places[better[0] + 1 if better else 0]

    def _all_paddings(self) -> Iterator[Padding]:
        """Yield those of the likeliest words first."""
        for count, word in enumerate(self._words, start=1):
            for size in reversed(range(self._most)):
                yield from ([*others, word] for others in combinations_with_replacement(self._words[:count], size))

    def _try(self, paddings: Iterable[Padding]) -> Search[None]:
        left = iter(paddings)
        while texts := list(map(self._text, islice(left, WORDS_PER_ROUND))):
            yield from self._attempt.try_candidates(texts)

    def _text(self, padding: Padding) -> Text:
        parts = enumerate(self._attempt.clean)
        return tuple(" ".join([text, *(word for part, word in padding if part == index)]) for index, text in parts)
