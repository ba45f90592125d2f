"""What is known of how a model reads texts."""

import unicodedata
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from harness.domains.text.batches import Text
from harness.domains.text.language.segments import words_in
from harness.models.classifier import Classifier, Reader
from harness.models.loaders.estimators import label_names
from harness.models.network import Network

# For each part of a text: the characters that are read, from and to.
Spans = tuple[tuple[int, int], ...]


class TextReader(Reader):
    """The reader of a model about which nothing is known, such as a function."""

    def tuned(self, texts: Sequence[Text]) -> AbstractContextManager[None]:
        """Let the model run in a faster form, if it has one that agrees with it on these texts."""
        return nullcontext()

    def spans(self, texts: Sequence[Text]) -> list[Spans]:
        return [tuple((0, len(part)) for part in text) for text in texts]

    def cut_off(self, texts: Sequence[Text]) -> list[bool] | None:
        """Say for each text whether it is longer than the model's limit. None if the model has no known limit."""
        return None

    def with_unknown_words(self, texts: Sequence[Text]) -> list[bool] | None:
        """Say for each text whether it has a word that the vocabulary lacks. None if that is not known."""
        return None

    @property
    def vocabulary(self) -> list[str]:
        """The terms of a model that is so cheap that an attack may score each alone."""
        return []


class PipelineReader(TextReader):
    """The reader of a scikit-learn classifier."""

    holds_behind_defence = True

    def __init__(self, estimator: Any) -> None:
        self.class_names = label_names(estimator)
        self.outputs = len(estimator.classes_)
        first = getattr(estimator, "best_estimator_", estimator)
        while hasattr(first, "steps"):
            first = first.steps[0][1]
        if hasattr(first, "build_analyzer") or hasattr(first, "feature_names_in_"):
            self.parts = 1
        has_words = hasattr(first, "vocabulary_") and getattr(first, "analyzer", None) == "word"
        self._vectoriser = first if has_words else None

    @property
    def vocabulary(self) -> list[str]:
        return sorted(self._vectoriser.vocabulary_) if self._vectoriser else []

    def with_unknown_words(self, texts: Sequence[Text]) -> list[bool] | None:
        vectoriser = self._vectoriser
        if vectoriser is None:
            return None
        known = {word for term in vectoriser.vocabulary_ for word in term.split(" ")}
        known.update(vectoriser.get_stop_words() or ())
        prepare = vectoriser.build_preprocessor()
        tokenise = vectoriser.build_tokenizer()
        return [not known.issuperset(tokenise(prepare(text[0]))) for text in texts]


def reader_of(model: Network | Classifier) -> TextReader:
    return model.reader if isinstance(model.reader, TextReader) else TextReader()


def plain_words(text: Text) -> set[str]:
    """Return the words of letters alone, with their marks."""
    words = {word for part in text for word in words_in(part)}
    return {word for word in words if all(unicodedata.category(point)[0] in "LM" for point in word)}
