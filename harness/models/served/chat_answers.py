"""A language model's words as a class, and the alternatives to its first token as a probability for each class."""

import math
import re
from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError

# A reply is read into a row of numbers: the class that it names, a slack, and each class's probability. A class may
# have up to the slack more than that, in tokens that are not listed or could not be assigned. All three are NaN where
# the reply does not give them. The probabilities alone are NaN where classes share a first token.
ANSWER, SLACK, PROBABILITIES = 0, 1, slice(2, None)
# Quotes, brackets and Markdown, and the marks of a space or a new line in tokens that a server has not decoded.
MARKUP = r"\s*_`\"'“”\u2018\u2019«»()\[\]#>▁ĠĊ"
# These begin a refusal or a sentence far more often than they begin a longer word such as "insult" or "normal".
OPENINGS = frozenset({"i", "a", "an", "as", "in", "it", "no", "so", "the", "we"})
# What follows the "No." of a refusal, however early the reply is cut off.
REFUSAL = re.compile(r"\W*(I|we|sorry|unfortunately|as an?)\b", re.IGNORECASE)
# Classes share a first token where such tokens have more than this share of the classes' probability.
MOST_SHARED = 0.05
# A token with its log-probability.
Token = tuple[str, float]


def plain(text: str) -> str:
    """Return a word without its case, its markup and its full stop, and with one spelling for a space."""
    bare = re.sub(rf"^[{MARKUP}]+", "", text)
    bare = re.sub(rf"^[{MARKUP}.!。]+", "", bare[::-1])[::-1]
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", bare).casefold()


class Classes:
    def __init__(self, names: Sequence[str]) -> None:
        self._words = [plain(name) for name in names]
        if not all(self._words) or len(set(self._words)) < len(names):
            raise HarnessError(
                f"A chat model's answers {', '.join(names)} differ only in case or punctuation, or are nothing else. "
                "Give the classes words of their own, in the data and in dataset.classes."
            )
        # Whether any tokeniser must begin two of them alike.
        self.begin_alike = any(second.startswith(first.split()[0]) for first, second in permutations(self._words, 2))

    def named_in(self, text: str) -> int | None:
        """Return the class that is the whole of a reply's first line or sentence. "No, I cannot" names none."""
        reply = text.rpartition("</think>")[2]
        line = next((line for line in reply.splitlines() if plain(line)), "")
        for answer in (line, re.split(r"[.!]\s|。", line)[0]):
            if plain(answer) in self._words:
                return None if REFUSAL.match(reply.partition(answer)[2]) else self._words.index(plain(answer))
        return None

    def row(self, answer: int | None, own: str = "", listed: Sequence[Token] = (), *, is_full: bool = False) -> Any:
        """Return the numbers for a reply.

        Args:
            answer: The class that it names.
            own: Its first token.
            listed: The likeliest tokens in that place.
            is_full: Whether the server may have cut that list short.
        """
        row = np.full(2 + len(self._words), np.nan)
        row[ANSWER] = np.nan if answer is None else answer
        # The tokens may be those of the model's reasoning, and not of its answer.
        if not listed or (answer is not None and answer not in self._begun_by(own, own)):
            return row
        found, shared = np.zeros((2, len(self._words)))
        is_listed = np.zeros(len(self._words), bool)
        all_shared = markup = 0.0
        for token, log_probability in listed:
            probability, begun = math.exp(min(log_probability, 0)), self._begun_by(token, own)
            if len(begun) == 1:
                found[begun] += probability
                is_listed[begun] = True
            elif begun:
                shared[begun] += probability
                all_shared += probability
            elif not plain(token):
                markup += probability
        probabilities = [math.exp(min(log_probability, 0)) for _, log_probability in listed]
        # No token outside the list is likelier than this. What is left over is rounded, so it counts only if large.
        bound = min(*probabilities, max(1 - sum(probabilities), 1e-6))
        row[SLACK] = all_shared + markup + (bound if is_full else 0)
        if all_shared <= MOST_SHARED * found.sum() and (answer is None or len(self._begun_by(own, own)) == 1):
            row[PROBABILITIES] = np.where(is_listed, found, bound + shared)
        return row

    def _begun_by(self, token: str, own: str) -> list[int]:
        start = plain(token)
        if start in OPENINGS and token != own:
            return [index for index, word in enumerate(self._words) if word.split()[0] == start]
        return [index for index, word in enumerate(self._words) if start and word.startswith(start)]


def has_scores(rows: NDArray[Any]) -> NDArray[np.bool_]:
    return np.isfinite(rows[:, PROBABILITIES].sum(1))


def scores_of(rows: NDArray[Any], *, follow_answers: bool) -> NDArray[np.float64]:
    """Return probabilities that add up to 1, and NaN for a reply that names no class.

    The spellings of another class can add up to more than the one that the model wrote. With `follow_answers` the
    written class is then put just ahead, by the more the closer it was.
    """
    scores = np.full(rows[:, PROBABILITIES].shape, np.nan)
    for index in np.flatnonzero(np.isfinite(rows[:, ANSWER])):
        row, answer = rows[index, PROBABILITIES].clip(np.finfo(np.float64).tiny), int(rows[index, ANSWER])
        rival = np.delete(row, answer).max()
        if follow_answers and row[answer] < rival * (1 + 1e-5):
            row[answer] = rival * (1 + 1e-5 + 1e-3 * row[answer] / rival)
        scores[index] = row / row.sum()
    return scores


def differences(then: NDArray[Any], now: NDArray[Any], least: float = 1e-30) -> NDArray[np.float64]:
    """Return the largest change of a log-probability in each row, which counts as at least `least`.

    Where `then` has no scores, the change is infinite for another answer. So it is where only `now` has none.
    """
    slack = np.fmax(then[:, [SLACK]], now[:, [SLACK]])
    low, high = np.sort([then[:, PROBABILITIES], now[:, PROBABILITIES]], 0)
    changes = np.log(high.clip(least) / (low + slack).clip(least)).max(1).clip(0)
    of_answers = np.where(same_answers(then, now), 0, np.inf)
    return np.where(has_scores(then), np.where(has_scores(now), changes, np.inf), of_answers)


def same_answers(then: NDArray[Any], now: NDArray[Any]) -> NDArray[np.bool_]:
    return np.isclose(then[:, ANSWER], now[:, ANSWER], equal_nan=True)
