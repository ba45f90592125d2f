"""What an attacker may change in a text. The two parts of a pair share one budget."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, get_args

from harness.core.budgets import UNBUDGETED, Measure, Norm, count_title
from harness.core.dataset import Shape, Split
from harness.core.errors import HarnessError
from harness.domains.text.batches import Text, decode
from harness.domains.text.language.disguises import KINDS, Kind, disguised_characters
from harness.domains.text.language.padding import harmless_words
from harness.domains.text.language.segments import character_edits, count_words, split_words
from harness.protocol.threat import DistanceThreat, FixedChanges, Severity, Threat

if TYPE_CHECKING:
    from torch import Tensor

    from harness.protocol.goal import Goal


@dataclass(frozen=True)
class TextThreat(DistanceThreat):
    @abstractmethod
    def distance(self, clean: Text, changed: Text) -> float: ...

    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        pairs = zip(decode(originals), decode(candidates), strict=True)
        return candidates.new_tensor([self.distance(clean, changed) for clean, changed in pairs])


@dataclass(frozen=True)
class CharacterEdits(TextThreat):
    """Levenshtein's distance: inserting, deleting or replacing a character costs one.

    Budgets:
        characters: The number of characters that are inserted, deleted or replaced (Levenshtein's distance).
    """

    def distance(self, clean: Text, changed: Text) -> float:
        return character_edits(clean, changed)

    def includes(self, other: Threat) -> bool:
        return isinstance(other, CharacterEdits | Disguises)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        _require_whole(budget, title, "edits of characters")

    def title(self, budget: float) -> str:
        return count_title(budget, "character edit")


@dataclass(frozen=True)
class WordSwaps(TextThreat):
    """The share of the words that are replaced, one for one. All that stands between them must stay.

    Budgets:
        words: The share of the words that are replaced, one for one.
    """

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

    def title(self, budget: float) -> str:
        return "any words swapped" if budget == UNBUDGETED else f"up to {100 * budget:.10g}% of the words swapped"


@dataclass(frozen=True)
class Disguises(TextThreat):
    """The number of characters that are replaced or inserted by the rule of one of the kinds. All else must stay.

    Budgets:
        disguise: The number of characters that are replaced or inserted as a disguise.
    """

    kinds: tuple[Kind, ...] = KINDS

    def distance(self, clean: Text, changed: Text) -> float:
        return sum(disguised_characters(*parts, self.kinds) for parts in zip(clean, changed, strict=True))

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        _require_whole(budget, title, "disguised characters")

    def title(self, budget: float) -> str:
        return count_title(budget, "disguised character")


@dataclass(frozen=True)
class AppendedWords(TextThreat):
    """The number of words after the untouched text, each with a space before it. All must be `harmless_words`.

    Budgets:
        append: The number of words that are added after the text.
    """

    class_names: tuple[str, ...] = field(default=(), compare=False)
    goal: "Goal | None" = field(default=None, compare=False)
    split: Split | None = field(default=None, compare=False)

    def for_rows(self, goal: "Goal", split: Split | None) -> Threat:
        return replace(self, goal=goal, split=split)

    def distance(self, clean: Text, changed: Text) -> float:
        """This leaves open which words they are, since that depends on the row."""
        words = _appended(clean, changed)
        return math.inf if words is None else len(words)

    def sizes(self, originals: "Tensor", change: "Tensor", budget: float) -> "Tensor":
        assert self.goal is not None and self.split is not None
        distinct, positions = self.goal.distinct()
        allowed = [harmless_words(self.split, goal, self.class_names) for goal in distinct.split(1)]
        sizes = []
        for clean, changed, position in zip(decode(originals), decode(change), positions, strict=True):
            words = _appended(clean, changed)
            sizes.append(math.inf if words is None or set(words) - allowed[position].keys() else len(words))
        return change.new_tensor(sizes)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        _require_whole(budget, title, "words")

    def title(self, budget: float) -> str:
        return count_title(budget, "added word")


@dataclass(frozen=True)
class Paraphrasing(FixedChanges):
    """The user's own paraphrases stand in for a text.

    Budgets:
        paraphrases: The number of your paraphrases that are tried.
    """

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        _require_whole(budget, title, "paraphrases")

    def title(self, budget: float) -> str:
        return count_title(budget, "paraphrase")


def _require_whole(budget: float, title: str, counted: str) -> None:
    if budget < UNBUDGETED and budget % 1:
        raise HarnessError(f"The budget of {title} counts {counted}. Use a whole number, not {budget:g}.")


def _appended(clean: Text, changed: Text) -> list[str] | None:
    """Return the words after the parts of the clean text. None if anything else has changed."""
    words = []
    for before, after in zip(clean, changed, strict=True):
        if after != before and not after.startswith(f"{before} "):
            return None
        words += after[len(before) :].split(" ")[1:]
    return words


THREATS: dict[Measure, Callable[[Measure], Threat]] = {
    "characters": CharacterEdits,
    "words": WordSwaps,
    "disguise": Disguises,
    "append": AppendedWords,
    "paraphrases": Paraphrasing,
    "severity": Severity,
    # An evaluation that changes nothing may name any norm.
    **dict.fromkeys(get_args(Norm), FixedChanges),
}
