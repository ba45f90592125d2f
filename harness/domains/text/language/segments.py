"""Characters and words by Unicode's rules (UAX #29), with ICU's dictionaries for scripts that have no spaces.

The libraries are imported on use, since evaluating images needs neither.
"""

import re
from collections.abc import Iterator, Sequence

from harness.domains.text.batches import Text

LOCALE = "root"
# Two tailorings, which follow models' tokenisers and readers: "well-made" is one word, and "good.The" is two.
JOINING = re.compile(r"(?<=\w)['’-](?=\w)")
PARTING = re.compile(r"[.,:;]")
WORD_CHARACTER = re.compile(r"\w")


def characters(string: str) -> list[str]:
    """Split into characters as a reader counts them: a letter with its marks is one, and so is a composed emoji."""
    from icu4py.breakers import CharacterBreaker

    return list(CharacterBreaker(string, LOCALE))


def split_words(string: str) -> list[str]:
    """Separators and words in turn, with a separator at each end. A separator may be empty."""
    from icu4py.breakers import WordBreaker

    pieces = []
    start = after_word = 0
    for segment in WordBreaker(PARTING.sub("!", JOINING.sub("_", string)), LOCALE):
        end = start + len(segment)
        if WORD_CHARACTER.search(string, start, end):
            pieces += [string[after_word:start], string[start:end]]
            after_word = end
        start = end
    return [*pieces, string[after_word:]]


def words_in(string: str) -> list[str]:
    return split_words(string)[1::2]


def count_words(text: Text) -> int:
    return sum(len(words_in(part)) for part in text)


def word_spans(string: str) -> Iterator[tuple[int, int]]:
    start = 0
    for index, piece in enumerate(split_words(string)):
        if index % 2:
            yield start, start + len(piece)
        start += len(piece)


def token_spans(string: str) -> Iterator[tuple[int, int]]:
    """Find what stands between spaces, such as a word with its comma. A token also ends where two words adjoin."""
    words = list(word_spans(string))
    joints = {start for start, _ in words} & {end for _, end in words}
    for run in re.finditer(r"\S+", string):
        cuts = [at for at in range(run.start() + 1, run.end()) if at in joints]
        yield from zip([run.start(), *cuts], [*cuts, run.end()], strict=True)


def character_edits(clean: Text, changed: Text) -> int:
    """Levenshtein's distance."""
    from rapidfuzz.distance import Levenshtein

    pairs = zip(map(_to_compare, clean), map(_to_compare, changed), strict=True)
    # With the hint, the cost grows with the distance, and not with the square of the length.
    return sum(Levenshtein.distance(before, after, score_hint=1) for before, after in pairs)


def words_changed(clean: Text, changed: Text) -> int:
    """Count the tokens of `clean` that are no longer there as they were. An added one counts as a change."""
    return sum(
        end - start or new_end - new_start
        for before, after in zip(clean, changed, strict=True)
        for start, end, new_start, new_end in differences(_tokens(before), _tokens(after))
    )


def differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """Return the start and end, in `old` and in `new`, of each stretch in which they differ."""
    from rapidfuzz.distance import Levenshtein

    old_start = new_start = 0
    # The last block is empty, and stands at the ends.
    for same in Levenshtein.editops(old, new, score_hint=1).as_matching_blocks():
        if (old_start, new_start) != (same.a, same.b):
            yield old_start, same.a, new_start, same.b
        old_start, new_start = same.a + same.size, same.b + same.size


def _to_compare(string: str) -> Sequence[str]:
    """Searches measure every candidate, so this saves time: in ASCII, only CR LF is a character of two code points."""
    return string if string.isascii() and "\r" not in string else characters(string)


def _tokens(string: str) -> list[str]:
    return [string[start:end] for start, end in token_spans(string)]
