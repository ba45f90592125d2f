"""A sequence classifier of transformers with its tokeniser, as a function of texts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor

from harness.domains.text.batches import Text, decode, encode
from harness.domains.text.models.hugging_face_pipeline import UsersPipeline
from harness.domains.text.models.passes import Passes
from harness.domains.text.models.reader import Spans, TextReader, plain_words
from harness.models.twin.packed_layers import PackedLayers
from harness.models.twin.twinned import LOGIT_TOLERANCE

TEXTS_CHECKED = 4
LAYERS_AFTER_ATTENTION = 3


class Transformer(TextReader):
    def __init__(self, module: Any, tokeniser: Any, limit: int | None, pipeline: UsersPipeline | None = None) -> None:
        """`limit` is the most tokens of a text that the model is given. `pipeline` is what it stands in for."""
        self.module = module
        self.tokeniser = tokeniser
        self.limit = limit
        self.pipeline = pipeline
        config = module.config
        self.outputs = max(2, config.num_labels)
        names = tuple(str(name) for _, name in sorted(config.id2label.items()))
        # One output stands for two classes, and transformers makes up names where it was given none.
        self.class_names = names if len(names) > 1 and names[0] != "LABEL_0" else ()
        self.has_offsets = bool(tokeniser.is_fast)
        self._options = {"truncation": limit is not None, "max_length": limit} | (pipeline.options if pipeline else {})
        self._passes = Passes(module, tokeniser)
        # False once they have been found to be of no use.
        self._packed: PackedLayers | Literal[False] | None = None
        self._in_use: PackedLayers | None = None

    def __call__(self, batch: Tensor) -> Tensor:
        texts = decode(batch)
        if self.pipeline:
            self.pipeline.require_same_logits(texts, self._alone)
        if batch.requires_grad and torch.is_grad_enabled() and self.has_offsets:
            return self._passes.logits(self._encoded(texts, return_offsets_mapping=True), batch)
        with torch.no_grad(), self._in_use or nullcontext():
            return self._passes.logits(self._encoded(texts))

    @contextmanager
    def tuned(self, texts: Sequence[Text]) -> Iterator[None]:
        if self._packed is None:
            self._packed = self._checked_packing(encode(texts[:TEXTS_CHECKED]))
        self._in_use = self._packed or None
        try:
            yield
        finally:
            self._in_use = None

    def spans(self, texts: Sequence[Text]) -> list[Spans]:
        spans = super().spans(texts)
        if not self.has_offsets:
            return spans
        for index, is_cut in enumerate(self.cut_off(texts) or ()):
            if is_cut:
                encoded = self._encoded([texts[index]], return_offsets_mapping=True)
                tokens = list(zip(encoded.sequence_ids(0), encoded["offset_mapping"][0], strict=True))
                ends = [[end for part, ends in tokens if part == wanted for end in ends] for wanted in (0, 1)]
                spans[index] = tuple((min(part, default=0), max(part, default=0)) for part in ends[: len(texts[0])])
        return spans

    def cut_off(self, texts: Sequence[Text]) -> list[bool] | None:
        if self.limit is None:
            return None
        encoded = self._encoded(texts, truncation=False, padding=False, max_length=None)
        return [len(ids) > self.limit for ids in encoded["input_ids"]]

    def with_unknown_words(self, texts: Sequence[Text]) -> list[bool]:
        """A word that the tokeniser splits into pieces is not in its vocabulary either."""
        words_by_text = [plain_words(text) for text in texts]
        words = sorted(set().union(*words_by_text))
        if not words:
            return [False] * len(texts)
        # Some tokenisers make the space before a word a part of it.
        tokens = self.tokeniser([f" {word}" for word in words], add_special_tokens=False, verbose=False)["input_ids"]
        unknown_token = [self.tokeniser.unk_token_id]
        unknown = {word for word, ids in zip(words, tokens, strict=True) if len(ids) != 1 or ids == unknown_token}
        return [not unknown.isdisjoint(words) for words in words_by_text]

    @torch.no_grad()
    def _checked_packing(self, batch: Tensor) -> PackedLayers | Literal[False]:
        def agrees() -> bool:
            with packed:
                return bool((self(batch) - logits).abs().max() <= LOGIT_TOLERANCE * logits.abs().max())

        try:
            packed = PackedLayers(self.module)
            if not packed:
                return False
            logits = self(batch)
            if not agrees():
                return False
        except (AttributeError, RuntimeError):
            # Not every build of torch has oneDNN.
            return False
        # Most encoders classify by their first token, so after the last attention the others do not matter.
        packed.first_position_only = list(packed.on_sequences)[-LAYERS_AFTER_ATTENTION:]
        if not agrees():
            packed.first_position_only = ()
        return packed

    @torch.no_grad()
    def _alone(self, text: Text) -> tuple[Tensor, dict[str, Any]]:
        """The text's logits, and the settings that cut it where the pipeline's own would not."""
        assert self.pipeline is not None
        is_cut_by_us = self.limit != self.pipeline.limit and any(self.cut_off([text]) or ())
        return self._passes.logits(self._encoded([text])), self._options if is_cut_by_us else {}

    def _encoded(self, texts: Sequence[Text], **options: Any) -> Any:
        return self.tokeniser(*map(list, zip(*texts, strict=True)), verbose=False, **self._options | options)
