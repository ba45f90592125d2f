"""Puts tokenised texts through a transformers model together, so that each gets the logits that it gets alone."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from harness.domains.text.models.saliency import last_characters, tied
from harness.models.loaders.inference_mode import evaluating
from harness.models.recompute import recomputed

# By the type of device: the most tokens in one pass, and the most of those that may be padding.
TOKENS_PER_PASS = {"cpu": (2048, 32), "cuda": (16_384, 4096)}
# The activations of more tokens than this are not kept for a gradient, but computed again.
TOKENS_PER_GRAPH = 4096
# Rounding moves a logit by less than this share of the largest one.
ROUNDING = 1e-4

Side = Literal["left", "right"]


class Passes:
    """No setting says which padding a model ignores: XLNet needs it on the left, GPT-2 on the right, and FNet none.

    So each new size of pass is checked against one of its texts alone, and a side that fails is given up.
    """

    def __init__(self, module: Any, tokeniser: Any) -> None:
        self._module = module
        self._pad_id = tokeniser.pad_token_id
        # Those that are left, with the one in use first. Without any, a pass has texts of one length.
        self._sides: list[Side] = []
        if self._pad_id is not None and "attention_mask" in tokeniser.model_input_names:
            self._sides = ["left", "right"] if tokeniser.padding_side == "left" else ["right", "left"]
        # Without this id, a decoder cannot find each text's last token in a batch.
        self._can_batch = getattr(module.config.get_text_config(), "pad_token_id", None) is not None
        self._checked: set[tuple[int, ...]] = set()
        self._largest_logit = 0.0

    def logits(self, encoded: Any, characters: Tensor | None = None) -> Tensor:
        """`characters` are the texts as a batch, if they are to get a gradient."""
        lengths = [len(ids) for ids in encoded["input_ids"]]
        side = self._sides[0] if self._sides else "right"
        order: list[int] = []
        logits = []
        for rows in self._grouped(lengths):
            run = partial(self._in_parts, encoded, rows, side)
            if characters is None:
                logits.append(run(None))
            else:
                logits.append((recomputed(run) if sum(lengths) > TOKENS_PER_GRAPH else run)(characters[rows]))
            if not self._ignores_padding(encoded, rows, logits[-1].detach().float()):
                del self._sides[0]
                self._checked.clear()
                return self.logits(encoded, characters)
            order += rows
        return torch.cat(logits)[torch.tensor(order).argsort()]

    def _grouped(self, lengths: list[int]) -> Iterator[list[int]]:
        """The rows of each pass, the shortest first. Texts of a like length go together, which saves padding."""
        most_tokens, most_padding = TOKENS_PER_PASS.get(self._module.device.type, TOKENS_PER_PASS["cpu"])
        if not self._sides:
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

    @torch.no_grad()
    def _ignores_padding(self, encoded: Any, rows: list[int], logits: Tensor) -> bool:
        shortest, longest = (len(encoded["input_ids"][row]) for row in (rows[0], rows[-1]))
        size = tuple(count.bit_length() for count in (len(rows), longest, longest - shortest))
        if shortest == longest or size in self._checked:
            return True
        self._checked.add(size)
        alone = self._one_pass(encoded, rows[:1], "right", None)[0].float()
        # An attack's texts all lie near the boundary, so their own logits would set too fine a scale.
        self._largest_logit = max(self._largest_logit, float(logits.nan_to_num(0, 0, 0).abs().max()))
        return torch.allclose(logits[0], alone, rtol=0, atol=ROUNDING * self._largest_logit, equal_nan=True)

    def _in_parts(self, encoded: Any, rows: list[int], side: Side, characters: Tensor | None) -> Tensor:
        """A model may refuse texts together that it takes alone, as BART does if only some hold its end token."""
        try:
            return self._one_pass(encoded, rows, side, characters)
        except (ValueError, RuntimeError):
            if len(rows) == 1:
                raise
        halves = (slice(len(rows) // 2), slice(len(rows) // 2, None))
        return torch.cat(
            [
                self._in_parts(encoded, rows[half], side, None if characters is None else characters[half])
                for half in halves
            ]
        )

    def _one_pass(self, encoded: Any, rows: list[int], side: Side, characters: Tensor | None) -> Tensor:
        width = len(encoded["input_ids"][rows[-1]])
        inputs = {}
        for name in encoded.keys() - {"offset_mapping"}:
            filler = [self._pad_id if name == "input_ids" else 0]
            lists = ((encoded[name][row], filler * (width - len(encoded[name][row]))) for row in rows)
            padded = [tokens + padding if side == "right" else padding + tokens for tokens, padding in lists]
            inputs[name] = torch.tensor(padded, device=self._module.device)
        watching: Any = nullcontext()
        if characters is not None:
            by_token = pad_sequence(last_characters(encoded, rows, characters), batch_first=True, padding_side=side)
            watching = tied(self._module, inputs["input_ids"], by_token)
        with evaluating(self._module), watching:
            return self._module(**inputs, return_dict=True).logits
