"""The words that may be appended to a text: those of the data's texts whose class the attacker wants."""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split
from harness.domains.text.batches import as_text
from harness.domains.text.language.segments import words_in

if TYPE_CHECKING:
    from harness.protocol.goal import Goal


def harmless_words(split: Split, goal: "Goal", class_names: Collection[str]) -> Counter[str]:
    """Count the words of the texts that one row's goal accepts, as they are written there.

    The name of a class is left out. It would tell the model the answer, which is no padding.
    """
    labels, counts = _words_by_label(split)
    words = Counter[str]()
    for own, is_accepted in zip(counts, goal.met_by(labels)[0].tolist(), strict=True):
        if is_accepted:
            words.update(own)
    names = {name.casefold() for name in class_names}
    return Counter({word: count for word, count in words.items() if word.casefold() not in names})


@lru_cache(maxsize=1)
def _words_by_label(split: Split) -> tuple[NDArray[Any], list[Counter[str]]]:
    ids = np.arange(len(split))
    labels, positions = np.unique(split.truth(ids), axis=0, return_inverse=True)
    counts = [Counter[str]() for _ in labels]
    for sample, position in zip(split.inputs(ids), positions.ravel(), strict=True):
        # A word must not hold a space, or it could not be told from two.
        words = (word for part in as_text(sample) for word in words_in(part))
        counts[position].update(word for word in words if " " not in word)
    return labels, counts
