"""What is known of words before a text's first query. It only orders a search: the model decides."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from harness.core.dataset import Split
from harness.domains.text.batches import as_text, encode
from harness.domains.text.language.padding import harmless_words
from harness.domains.text.models.reader import reader_of
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

WORD = re.compile(r"\w+")
MOST_TEXTS = 2000
MOST_HELPFUL = 4000
# Every word counts as seen this much more often on each side.
SMOOTHING = 0.5
# Of a model's vocabulary the shortest words are scored, since few edits can write only those.
MOST_SCORED = 30_000
NO_WORD = "."
FEW_WEIGHTS = 20


class Vocabulary:
    """The words that a model knows, where it shows them, and its scores on each alone."""

    def __init__(self, model: Classifier) -> None:
        self._model = model

    def weights(self, goal: Goal) -> dict[str, float]:
        if not self._words:
            return {}
        margins = goal.repeated(len(self._logits)).margin(self._logits)
        weights = (margins[1:] - margins[0]).nan_to_num(0, 0, 0)
        # A tree, or a model with coarse scores, answers alike to nearly every single word.
        return dict(zip(self._words, weights.tolist(), strict=True)) if len(weights.unique()) > FEW_WEIGHTS else {}

    @cached_property
    def _words(self) -> list[str]:
        return sorted(filter(WORD.fullmatch, reader_of(self._model).vocabulary), key=len)[:MOST_SCORED]

    @cached_property
    def _logits(self) -> Tensor:
        return self._model.logits(encode([NO_WORD, *self._words]).to(self._model.device)).cpu()


class Lexicon:
    """How much each word speaks for one row's goal: by the model's vocabulary, or else by naive Bayes on the data.

    Data without texts on both sides of the goal says nothing of any word.
    """

    def __init__(self, split: Split, goal: Goal, vocabulary: Vocabulary | None, class_names: Sequence[str]) -> None:
        self._split = split
        self._goal = goal
        self._vocabulary = vocabulary
        self._class_names = class_names

    def weight(self, string: str) -> float:
        return sum(self._weights.get(word, 0) for word in WORD.findall(string.lower()))

    @cached_property
    def helpful(self) -> list[str]:
        """Return the words that speak for the goal, the strongest first."""
        words = [word for word, weight in self._weights.items() if weight > 0]
        return sorted(words, key=lambda word: -self._weights[word])[:MOST_HELPFUL]

    @cached_property
    def common(self) -> list[str]:
        """Return the helpful words, the commonest first.

        The data is surest of those, and a model likeliest to know them.
        """
        return sorted(self.helpful, key=lambda word: -self._counts[0][word])

    @cached_property
    def paddings(self) -> list[list[str]]:
        """Return the words that may be appended, in two orders: for models that read words, and runs of letters.

        The strongest come first, and a word's rarer spellings last.
        """
        words = [word for word, _ in harmless_words(self._split, self._goal, self._class_names).most_common()]
        usual = {word.lower(): word for word in reversed(words)}
        by_trigram = _log_odds(*map(_trigram_counts, self._counts))

        def ranked(weight: Callable[[str], float]) -> list[str]:
            return sorted(words, key=lambda word: (word != usual[word.lower()], -weight(word)))

        return [ranked(self.weight), ranked(lambda word: sum(by_trigram.get(run, 0) for run in _trigrams(word)))]

    @cached_property
    def _counts(self) -> tuple[Counter[str], Counter[str]]:
        """Count the words in the texts of the classes that reach the goal, and in the others."""
        ids = np.linspace(0, len(self._split) - 1, min(len(self._split), MOST_TEXTS), dtype=np.int64)
        sides = self._goal.met_by(self._split.truth(ids))[0].tolist()
        wanted, others = Counter[str](), Counter[str]()
        for sample, is_wanted in zip(self._split.inputs(ids), sides, strict=True):
            (wanted if is_wanted else others).update(WORD.findall(" ".join(as_text(sample)).lower()))
        return wanted, others

    @cached_property
    def _weights(self) -> dict[str, float]:
        return (self._vocabulary and self._vocabulary.weights(self._goal)) or _log_odds(*self._counts)


def _log_odds(wanted: Counter[str], others: Counter[str]) -> dict[str, float]:
    if not (wanted and others):
        return {}
    words = wanted + others
    sizes = (others.total() + SMOOTHING * len(words)) / (wanted.total() + SMOOTHING * len(words))
    return {word: math.log(sizes * (wanted[word] + SMOOTHING) / (others[word] + SMOOTHING)) for word in words}


def _trigrams(string: str) -> list[str]:
    return [f" {word} "[start : start + 3] for word in WORD.findall(string.lower()) for start in range(len(word))]


def _trigram_counts(words: Counter[str]) -> Counter[str]:
    counts = Counter[str]()
    for word, count in words.items():
        for run in _trigrams(word):
            counts[run] += count
    return counts
