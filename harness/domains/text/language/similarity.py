"""How alike two texts are to a sentence encoder. That is no proof that they have one label."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harness.core.errors import HarnessError, described, imported
from harness.domains.text.batches import Text
from harness.models.loaders.bundle import hub_folder
from harness.models.loaders.pretrained import LOCAL, quiet

TEXTS_PER_PASS = 32
MOST_TOKENS = 512


def similarities(encoder: str, clean: Sequence[Text], changed: Sequence[Text]) -> list[float]:
    """The cosines between the means of their tokens' vectors. `encoder` is a name on the hub, or a folder."""
    vectors = _vectors(encoder, [" ".join(text) for text in (*clean, *changed)])
    return torch.cosine_similarity(vectors[: len(clean)], vectors[len(clean) :]).tolist()


@torch.no_grad()
def _vectors(encoder: str, strings: list[str]) -> Tensor:
    module, tokeniser = _loaded(encoder)
    limit = min(MOST_TOKENS, tokeniser.model_max_length)
    distinct = sorted(set(strings), key=lambda string: (len(string), string))
    vectors: dict[str, Tensor] = {}
    for start in range(0, len(distinct), TEXTS_PER_PASS):
        part = distinct[start : start + TEXTS_PER_PASS]
        inputs = tokeniser(part, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        sums = (module(**inputs).last_hidden_state * inputs["attention_mask"][:, :, None]).sum(1)
        vectors.update(zip(part, sums.float(), strict=True))
    return torch.stack([vectors[string] for string in strings])


@lru_cache(maxsize=1)
def _loaded(encoder: str) -> tuple[Any, Any]:
    transformers = imported("transformers", "text")
    folder = Path(encoder).expanduser()
    if not folder.is_dir():
        folder = hub_folder(encoder, "dataset.encoder")
    try:
        with quiet():
            module = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, **LOCAL)
            return module, transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    except Exception as error:
        raise HarnessError(f"Cannot load {encoder} ({described(error)}). Set dataset.encoder to another.") from error
