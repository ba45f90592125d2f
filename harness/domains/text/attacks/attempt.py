"""One try on one text. A search is a generator that yields its questions, so that many can share each batch."""

import math
import random
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from numpy.typing import NDArray

from harness.core.behaviour import Access
from harness.domains import luck
from harness.domains.text.attacks.lexicon import Lexicon
from harness.domains.text.batches import Text, is_valid
from harness.domains.text.language.segments import character_edits
from harness.domains.text.models.reader import Spans

# A pass forward and one back.
GRADIENT_QUERIES = 2


@dataclass(frozen=True)
class Question:
    """It is answered with a loss for each text, or with the gradient of the one text's loss."""

    texts: list[Text]
    gradient: bool = False
    # Each text needs a new draw of a random model, whatever was answered before.
    anew: bool = False


Result = TypeVar("Result")
Search = Generator[Question, Any, Result]


class Finished(Exception):
    """The search has succeeded, or has no queries left."""


@dataclass(eq=False)
class Attempt:
    """A loss is positive once the goal is reached, and −inf for a text that is empty or gets no answer."""

    clean: Text
    # What may be edited.
    spans: Spans
    # The budget, if it counts edits of characters.
    most_edits: float | None
    access: Access
    query_limit: int
    generator: random.Random
    lexicon: Lexicon
    # Whether a mistake must come again to count, as that of a random model must.
    doubts_luck: bool = False
    queries: int = 0
    has_had_a_gradient: bool = False
    # The candidate with the highest loss, and one on which the model's outputs were not finite.
    best: Text | None = None
    best_loss: float = -math.inf
    unanswered: Text | None = None
    # Of the candidates that fooled the model by luck, the one that did so most often.
    _luckiest: tuple[int, Text | None] = (0, None)
    # By the hash of the text, since long texts would fill the memory.
    _losses: dict[int, float] = field(default_factory=dict)

    @property
    def queries_left(self) -> int:
        return self.query_limit - self.queries

    @property
    def succeeded(self) -> bool:
        return self.best_loss > 0

    @property
    def result(self) -> Text:
        """Without a success, a candidate that got no answer shows the protocol that the text has not held either.

        It is the clean text only if no change was tried.
        """
        return (None if self.succeeded else self.unanswered or self._luckiest[1]) or self.best or self.clean

    @property
    def distinct_losses(self) -> int:
        """Return how many different answers the attempt has had, short of the goal."""
        return len({loss for loss in self._losses.values() if loss <= 0})

    def probe(self, texts: Sequence[Text]) -> Search[list[float]]:
        """Return the losses of texts that need not be within the budget. A text is asked about only once."""
        yield from self._ask(texts)
        return self._known(texts)

    def try_candidates(self, texts: Sequence[Text]) -> Search[list[float]]:
        """Return the losses of these changes, of which only those within the budget count.

        A success ends the search.
        """
        allowed = [text for text in texts if text != self.clean and self._is_affordable(text)]
        yield from self._ask(allowed)
        for text in allowed:
            loss = self._losses.get(hash(text), -math.inf)
            if loss > 0 and self.doubts_luck and not self.succeeded:
                loss = self._losses[hash(text)] = yield from self._drawn_again(text, loss)
            if math.isnan(loss):
                self.unanswered = text
            elif loss > self.best_loss:
                self.best, self.best_loss = text, loss
        if self.succeeded:
            raise Finished
        losses = dict(zip(allowed, self._known(allowed), strict=True))
        return [losses.get(text, -math.inf) for text in texts]

    def gradient(self, text: Text) -> Search[NDArray[Any]]:
        """Return the gradient of the text's loss, shaped (part, character)."""
        if self.queries_left < GRADIENT_QUERIES:
            raise Finished
        self.queries += GRADIENT_QUERIES
        gradient = yield Question([text], gradient=True)
        self.has_had_a_gradient |= bool(gradient.any())
        return gradient

    def _drawn_again(self, text: Text, first: float) -> Search[float]:
        """Return a loss that is positive only if the text keeps fooling the model."""
        losses = [first]
        misses = groups = 0
        while groups < luck.GROUPS and misses <= luck.MISSES_ALLOWED and self.queries_left >= luck.DRAWS_AT_ONCE:
            self.queries += luck.DRAWS_AT_ONCE
            losses += yield Question([text] * luck.DRAWS_AT_ONCE, anew=True)
            misses = sum(not loss > 0 for loss in losses)
            groups += 1
        if groups == luck.GROUPS and misses <= luck.MISSES_ALLOWED:
            return first
        self._luckiest = max(self._luckiest, (len(losses) - misses, text), key=lambda pair: pair[0])
        return min(sum(losses) / len(losses), 0)

    def _is_affordable(self, text: Text) -> bool:
        """An edit can cost more than it seems, where it makes one character of two."""
        return self.most_edits is None or character_edits(self.clean, text) <= self.most_edits

    def _ask(self, texts: Sequence[Text]) -> Search[None]:
        new = [text for text in dict.fromkeys(texts) if hash(text) not in self._losses and is_valid(text)]
        if new := new[: self.queries_left]:
            self.queries += len(new)
            losses = yield Question(new)
            self._losses.update(zip(map(hash, new), losses, strict=True))
            if self.doubts_luck and self.access != "labels":
                yield from self._average_the_best(new)

    def _average_the_best(self, texts: Sequence[Text]) -> Search[None]:
        """The highest of many noisy losses is mostly noise, so a few compete again, on the mean of new draws."""
        answered = [text for text in texts if not math.isnan(self._losses[hash(text)])]
        ranked = sorted(answered, key=lambda text: -self._losses[hash(text)])
        count = min(math.isqrt(len(ranked)), self.queries_left // luck.DRAWS_AT_ONCE)
        if count < 2:
            return
        self.queries += count * luck.DRAWS_AT_ONCE
        losses = yield Question(ranked[:count] * luck.DRAWS_AT_ONCE, anew=True)
        means = [sum(losses[at::count]) / luck.DRAWS_AT_ONCE for at in range(count)]
        self._losses.update(zip(map(hash, ranked), means, strict=False))
        for text in ranked[count:]:
            self._losses[hash(text)] = min(self._losses[hash(text)], *means)

    def _known(self, texts: Sequence[Text]) -> list[float]:
        if not self.queries_left and any(hash(text) not in self._losses and is_valid(text) for text in texts):
            raise Finished
        losses = (self._losses.get(hash(text), -math.inf) for text in texts)
        return [-math.inf if math.isnan(loss) else loss for loss in losses]
