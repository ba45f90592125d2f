"""What an attacker may change in a text. The two parts of a pair share one budget."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from harness.core.budgets import UNBUDGETED, Measure, Norm
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.domains.text.batches import Text, decode
from harness.domains.text.language.segments import character_edits, count_words, split_words
from harness.protocol.threat import DistanceThreat, FixedChanges, Severity, Threat

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class TextThreat(DistanceThreat):
    @abstractmethod
    def distance(self, clean: Text, changed: Text) -> float: ...

    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        pairs = zip(decode(originals), decode(candidates), strict=True)
        return candidates.new_tensor([self.distance(clean, changed) for clean, changed in pairs])


@dataclass(frozen=True)
class CharacterEdits(TextThreat):
    """Levenshtein's distance: inserting, deleting or replacing a character costs one."""

    def distance(self, clean: Text, changed: Text) -> float:
        return character_edits(clean, changed)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget < UNBUDGETED and budget % 1:
            raise HarnessError(f"The budget of {title} counts edits of characters. Use a whole number, not {budget:g}.")

    def in_words(self, budget: float) -> str:
        characters = "character" if budget == 1 else "characters"
        return f"If an attacker may insert, delete or replace {budget:g} {characters} of each text"


@dataclass(frozen=True)
class WordSwaps(TextThreat):
    """The share of the words that are replaced, one for one. All that stands between them must stay."""

    def distance(self, clean: Text, changed: Text) -> float:
        swapped = 0
        for before, after in zip(map(split_words, clean), map(split_words, changed), strict=True):
            if before[::2] != after[::2]:
                return math.inf
            swapped += sum(old != new for old, new in zip(before[1::2], after[1::2], strict=True))
        return swapped / max(1, count_words(clean))

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if 1 < budget < UNBUDGETED:
            raise HarnessError(
                f"The budget of {title} is a share of the words, from 0 to 1, not {budget:g}. A quarter is 0.25."
            )

    def in_words(self, budget: float) -> str:
        return f"If an attacker may swap up to {100 * budget:.3g}% of the words of each text for synonyms"


@dataclass(frozen=True)
class Paraphrasing(FixedChanges):
    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget < UNBUDGETED and budget % 1:
            raise HarnessError(f"The budget of {title} counts paraphrases. Use a whole number, not {budget:g}.")

    def in_words(self, budget: float) -> str:
        return f"If each text may be replaced by any of {budget:g} paraphrases"


THREATS: dict[Measure, Callable[[Measure], Threat]] = {
    "characters": CharacterEdits,
    "words": WordSwaps,
    "paraphrases": Paraphrasing,
    "severity": Severity,
    # An evaluation that changes nothing may name any norm.
    **dict.fromkeys(get_args(Norm), FixedChanges),
}
