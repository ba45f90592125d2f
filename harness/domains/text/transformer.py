"""A sequence classifier of transformers with its tokeniser, as a function of texts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from harness.domains.text.batches import Text, decode, encode
from harness.domains.text.reader import Spans, TextReader, plain_words
from harness.models.loaders.inference_mode import evaluating
from harness.models.recompute import recomputed
from harness.models.twin.packed_layers import PackedLayers
from harness.models.twin.twinned import LOGIT_TOLERANCE

# By the type of device: the most tokens in one pass, and the most of those that may be padding.
TOKENS_PER_PASS = {"cpu": (2048, 32), "cuda": (16_384, 4096)}
# The activations of more tokens than this are not kept for a gradient, but computed again.
TOKENS_PER_GRAPH = 4096
TEXTS_CHECKED = 4
LAYERS_AFTER_ATTENTION = 3


class Transformer(TextReader):
    """Characters have no gradient. In its place, a token's last character gets the length of its embedding's."""

    def __init__(self, module: Any, tokeniser: Any, limit: int | None) -> None:
        """`limit` is the most tokens of a text that the model is given."""
        self.module = module
        self.tokeniser = tokeniser
        self.limit = limit
        config = module.config
        self.outputs = max(2, config.num_labels)
        names = tuple(str(name) for _, name in sorted(config.id2label.items()))
        # One output stands for two classes, and transformers makes up names where it was given none.
        self.class_names = names if len(names) > 1 and names[0] != "LABEL_0" else ()
        self.has_offsets = bool(tokeniser.is_fast)
        self._can_pad = tokeniser.pad_token_id is not None and "attention_mask" in tokeniser.model_input_names
        # Without this id, a decoder cannot find each text's last token in a batch.
        self._can_batch = getattr(config.get_text_config(), "pad_token_id", None) is not None
        # False once they have been found to be of no use.
        self._packed: PackedLayers | Literal[False] | None = None
        self._in_use: PackedLayers | None = None

    def __call__(self, batch: Tensor) -> Tensor:
        needs_gradient = batch.requires_grad and torch.is_grad_enabled() and self.has_offsets
        encoded = self._encoded(decode(batch), return_offsets_mapping=needs_gradient)
        lengths = [len(ids) for ids in encoded["input_ids"]]
        passes = list(self._passes(lengths))
        logits = []
        for rows in passes:
            if not needs_gradient:
                with torch.no_grad(), self._in_use or nullcontext():
                    logits.append(self._logits(encoded, rows))
                continue
            run = partial(self._logits, encoded, rows)
            logits.append((recomputed(run) if sum(lengths) > TOKENS_PER_GRAPH else run)(batch[rows]))
        order = torch.tensor([row for rows in passes for row in rows])
        return torch.cat(logits)[order.argsort()]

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
        encoded = self.tokeniser(*map(list, zip(*texts, strict=True)), truncation=False, verbose=False)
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

    def _encoded(self, texts: Sequence[Text], **options: Any) -> Any:
        parts = map(list, zip(*texts, strict=True))
        return self.tokeniser(*parts, truncation=self.limit is not None, max_length=self.limit, **options)

    def _passes(self, lengths: list[int]) -> Iterator[list[int]]:
        """The rows of each pass. Texts of a like length go together, so that little work goes into padding."""
        most_tokens, most_padding = TOKENS_PER_PASS.get(self.module.device.type, TOKENS_PER_PASS["cpu"])
        if not self._can_pad:
            most_padding = 0
        rows: list[int] = []
        tokens = 0
        for row in sorted(range(len(lengths)), key=lengths.__getitem__):
            padding = lengths[row] * len(rows) - tokens
            is_full = padding > most_padding or lengths[row] * (len(rows) + 1) > most_tokens or not self._can_batch
            if rows and is_full:
                yield rows
                rows, tokens = [], 0
            rows.append(row)
            tokens += lengths[row]
        yield rows

    def _logits(self, encoded: Any, rows: list[int], characters: Tensor | None = None) -> Tensor:
        """`characters` are those rows of the batch, if they are to get a gradient."""
        width = len(encoded["input_ids"][rows[-1]])
        inputs = {}
        for name in encoded.keys() - {"offset_mapping"}:
            filler = self.tokeniser.pad_token_id if name == "input_ids" else 0
            padded = [encoded[name][row] + [filler] * (width - len(encoded[name][row])) for row in rows]
            inputs[name] = torch.tensor(padded, device=self.module.device)
        watching = nullcontext() if characters is None else self._watched(_last_characters(encoded, rows, characters))
        with evaluating(self.module), watching:
            return self.module(**inputs, return_dict=True).logits

    @contextmanager
    def _watched(self, characters: Tensor) -> Iterator[None]:
        """Ties the embeddings of the next pass to these characters, of which there is one for each token."""
        module = self.module.get_encoder() if self.module.config.is_encoder_decoder else self.module

        def tie(layer: Any, arguments: Any, embeddings: Tensor) -> Tensor:
            # A decoder may use the same layer afterwards.
            hook.remove()
            return _Saliency.apply(embeddings, characters)

        hook = module.get_input_embeddings().register_forward_hook(tie)
        try:
            yield
        finally:
            hook.remove()


class _Saliency(torch.autograd.Function):
    """Passes the embeddings on, and hands back the length of each one's gradient."""

    @staticmethod
    def forward(context: Any, embeddings: Tensor, characters: Tensor) -> Tensor:
        context.tokens = characters.shape[1]
        return embeddings.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        # Some models pad their tokens further.
        return None, gradient[:, : context.tokens].float().norm(dim=2)


def _last_characters(encoded: Any, rows: list[int], characters: Tensor) -> Tensor:
    """Shaped (row, token). The last row has the most tokens."""
    width = len(encoded["input_ids"][rows[-1]])
    length = characters.shape[2]
    # Tokens without characters point beyond the text.
    nowhere = characters[0].numel()
    places = []
    for row in rows:
        tokens = zip(encoded.sequence_ids(row), encoded["offset_mapping"][row], strict=True)
        last = [nowhere if part is None or not end else part * length + end - 1 for part, (_, end) in tokens]
        places.append(last + [nowhere] * (width - len(last)))
    flat = torch.nn.functional.pad(characters.flatten(1), (0, 1))
    return flat.gather(1, torch.tensor(places, device=flat.device))
