"""Characters have no gradient. In its place, a token's last character gets the length of its embedding's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def last_characters(encoded: Any, rows: list[int], characters: Tensor) -> list[Tensor]:
    """Pick one of `characters` for each token, in these rows of `encoded`."""
    length = characters.shape[2]
    # Tokens without characters point beyond the text.
    nowhere = characters[0].numel()
    flat = torch.nn.functional.pad(characters.flatten(1), (0, 1))
    found = []
    for row, own in zip(rows, flat, strict=True):
        tokens = zip(encoded.sequence_ids(row), encoded["offset_mapping"][row], strict=True)
        found.append(
            own[[nowhere if part is None or not end else part * length + end - 1 for part, (_, end) in tokens]]
        )
    return found


@contextmanager
def tied(module: Any, token_ids: Tensor, characters: Tensor) -> Iterator[None]:
    """Ties the embeddings of the next pass to these characters, of which there is one for each token."""
    rows, tokens = token_ids.shape

    def tie(layer: Any, arguments: Any, embeddings: Tensor) -> Tensor:
        # A decoder may use the same layer afterwards.
        hook.remove()
        # XLNet puts the positions first, and some models pad their tokens further.
        for batch_axis in (0, 1):
            if torch.equal(arguments[0].movedim(batch_axis, 0)[:rows, :tokens], token_ids):
                return _Saliency.apply(embeddings, characters, batch_axis)
        return embeddings

    reading = module.get_encoder() if module.config.is_encoder_decoder else module
    hook = reading.get_input_embeddings().register_forward_hook(tie)
    try:
        yield
    finally:
        hook.remove()


class _Saliency(torch.autograd.Function):
    """Passes the embeddings on, and hands back the length of each one's gradient."""

    @staticmethod
    def forward(context: Any, embeddings: Tensor, characters: Tensor, batch_axis: int) -> Tensor:
        context.tokens = characters.shape[1]
        context.batch_axis = batch_axis
        return embeddings.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        return None, gradient.movedim(context.batch_axis, 0)[:, : context.tokens].float().norm(dim=2), None
