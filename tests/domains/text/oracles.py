"""Whether a text can be broken, found without any of the harness's searches."""

import re
import string

import numpy as np
from sklearn.pipeline import Pipeline

ALPHABET = string.ascii_lowercase + string.digits + " "
WORD_CHARACTER = re.compile(r"\w")


def falls_to_one_edit(model: Pipeline, text: str, label: int) -> bool:
    """By brute force, with letters, digits, the space and the text's own characters."""
    letters = ["", *set(ALPHABET + text)]
    cuts = [(text[:at], text[at + skip :]) for at in range(len(text) + 1) for skip in (0, 1)]
    variants = {start + letter + rest for start, rest in cuts for letter in letters}
    return bool((model.predict([variant for variant in variants if variant.strip()]) != label).any())


class NaiveBayesOracle:
    """For a CountVectorizer and a MultinomialNB of two classes: the best that any edits can do, with any characters.

    It reads a text from left to right. For each number of edits and each start of a known word, it keeps the highest
    score of the words that have ended.
    """

    def __init__(self, model: Pipeline) -> None:
        vocabulary, bayes = model[0].vocabulary_, model[-1]
        weights = np.diff(bayes.feature_log_prob_, axis=0)[0]
        self._bias = np.diff(bayes.class_log_prior_)[0]
        # The first state is between words, and the last within a word that is unknown.
        starts = sorted({word[:end] for word in vocabulary for end in range(len(word) + 1)})
        index = {start: at for at, start in enumerate(starts)}
        self._parents = np.array([index[start[:-1]] for start in starts[1:]])
        self._letters = np.array([start[-1] for start in starts[1:]])
        self._weights = np.array([*(weights[vocabulary[start]] if start in vocabulary else 0 for start in starts), 0])

    def falls(self, text: str, label: int, edits: int) -> bool:
        sign = -1 if label else 1
        weights = sign * self._weights
        scores = np.full((edits + 1, len(weights)), -np.inf)
        scores[:, 0] = sign * self._bias
        self._insert(scores, weights)
        for letter in text.lower():
            deleted_or_replaced = np.maximum(scores[:-1], self._after_any(scores[:-1], weights))
            scores = self._after(letter, scores, weights)
            scores[1:] = np.maximum(scores[1:], deleted_or_replaced)
            self._insert(scores, weights)
        return bool((scores + weights).max() > 0)

    def _insert(self, scores: np.ndarray, weights: np.ndarray) -> None:
        for used in range(1, len(scores)):
            scores[used] = np.maximum(scores[used], self._after_any(scores[used - 1 : used], weights)[0])

    def _after_any(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.column_stack([(scores + weights).max(1), scores[:, self._parents], scores.max(1)])

    def _after(self, letter: str, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        after = np.full_like(scores, -np.inf)
        if WORD_CHARACTER.match(letter):
            children = np.flatnonzero(self._letters == letter)
            after[:, children + 1] = scores[:, self._parents[children]]
            after[:, -1] = np.delete(scores, self._parents[children], 1).max(1)
        else:
            after[:, 0] = (scores + weights).max(1)
        return after
