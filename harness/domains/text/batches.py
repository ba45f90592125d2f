"""Texts as the tensors that the protocol moves: code points, shaped (sample, part, character) and padded with zeros.

They are floats, which hold every code point exactly, so that a backward pass can say how much each character matters.
"""

import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

# One string, or the two of a pair.
Text = tuple[str, ...]


def encode(texts: Sequence[Any]) -> "Tensor":
    """Make a batch of strings, or of sequences of strings."""
    import torch

    strings = np.array([as_text(text) for text in texts], np.str_)
    points = strings.view(np.uint32).reshape(*strings.shape, -1)
    return torch.from_numpy(points.astype(np.float32))


def encode_checked(samples: Any, parts: int | None) -> "Tensor":
    """Encode what users' code gave, or raise a ValueError. `parts` is 1 for texts and 2 for pairs, if it is known."""
    import torch

    wanted = "pairs of strings" if parts == 2 else "strings"
    texts = samples.tolist() if hasattr(samples, "tolist") else samples
    if not isinstance(texts, list | tuple):
        raise ValueError(f"a {type(samples).__name__}. Give a list of {wanted}.")
    if not texts:
        return torch.zeros(0, parts or 1, 1)
    parts = parts or (1 if isinstance(texts[0], str) else 2)
    for text in texts:
        is_pair = isinstance(text, list | tuple) and len(text) == 2 and all(isinstance(part, str) for part in text)
        if not (is_pair if parts == 2 else isinstance(text, str)):
            raise ValueError(f"a list that holds {reprlib.repr(text)}. Give a list of {wanted}.")
    return encode(texts)


def decode(batch: "Tensor") -> list[Text]:
    points = np.ascontiguousarray(batch.detach().cpu().numpy(), np.uint32)
    strings = points.view(f"U{points.shape[2]}")[:, :, 0]
    return [tuple(parts) for parts in strings.tolist()]


def widened(batch: "Tensor", width: int) -> "Tensor":
    """Return the batch with room for at least this many characters."""
    import torch

    return torch.nn.functional.pad(batch, (0, max(0, width - batch.shape[2])))


def as_text(sample: Any) -> Text:
    return (str(sample),) if isinstance(sample, str) else tuple(map(str, sample))


def as_sample(text: Text) -> str | Text:
    """Return the text as users and their models get it."""
    return text[0] if len(text) == 1 else text


def is_valid(text: Text) -> bool:
    return all(part and not part.isspace() for part in text)
