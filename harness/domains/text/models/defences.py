"""The built-in defence of texts, as part of the classifier that is attacked."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from harness.domains.defences import behind
from harness.domains.text.batches import Text, decode, encode
from harness.domains.text.language.normalising import normalised
from harness.domains.text.models.reader import Spans, TextReader
from harness.models.classifier import Classifier


def behind_normalising(model: Classifier) -> Classifier:
    reader = NormalisedReader(model.reader) if isinstance(model.reader, TextReader) else model.reader
    return replace(behind(model, _normalise, is_random=False), reader=reader)


class NormalisedReader(TextReader):
    """What is known of the model behind the defence, in terms of the texts before it."""

    def __init__(self, inner: TextReader) -> None:
        self._inner = inner
        self.class_names, self.outputs, self.parts = inner.class_names, inner.outputs, inner.parts
        self.holds_behind_defence = inner.holds_behind_defence

    def tuned(self, texts: Sequence[Text]) -> AbstractContextManager[None]:
        return self._inner.tuned(_all_normalised(texts))

    def spans(self, texts: Sequence[Text]) -> list[Spans]:
        plain = _all_normalised(texts)
        return [tuple(map(_span_before, *parts)) for parts in zip(texts, plain, self._inner.spans(plain), strict=True)]

    def cut_off(self, texts: Sequence[Text]) -> list[bool] | None:
        return self._inner.cut_off(_all_normalised(texts))

    def with_unknown_words(self, texts: Sequence[Text]) -> list[bool] | None:
        return self._inner.with_unknown_words(_all_normalised(texts))

    @property
    def vocabulary(self) -> list[str]:
        return self._inner.vocabulary


def _normalise(inputs: Tensor, bpda: bool) -> Tensor:
    """Each character of the result hands its gradient to the one that it came from."""
    if not len(inputs):
        return inputs
    texts = decode(inputs)
    plain = _all_normalised(texts)
    result = encode(plain).to(inputs.device)
    if not (inputs.requires_grad and torch.is_grad_enabled()):
        return result
    width = result.shape[2]
    sources = [
        [(_sources(before, after) + [0] * width)[:width] for before, after in zip(*pair, strict=True)]
        for pair in zip(texts, plain, strict=True)
    ]
    taken = inputs.gather(2, torch.tensor(sources, device=inputs.device))
    return result + (taken - taken.detach()) * float(bpda)


def _all_normalised(texts: Sequence[Text]) -> list[Text]:
    return [tuple(map(normalised, text)) for text in texts]


def _sources(before: str, after: str) -> list[int]:
    """Return where in `before` each character of `after` comes from."""
    return [
        max(0, min(step.src_start + offset, step.src_end - 1))
        for step in Levenshtein.opcodes(before, after, score_hint=1)
        for offset in range(step.dest_end - step.dest_start)
    ]


def _span_before(before: str, after: str, span: tuple[int, int]) -> tuple[int, int]:
    sources = [*_sources(before, after), len(before)]
    return sources[span[0]] if span[0] else 0, sources[span[1]]
