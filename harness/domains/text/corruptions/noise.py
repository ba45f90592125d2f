"""Natural noise in five severities. Each severity makes the changes of the one below, and more."""

import math
import random
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split
from harness.core.hashing import digest
from harness.core.seeds import keyed_seeds
from harness.domains.text.batches import as_text
from harness.domains.text.corruptions.noise_tables import KEYBOARD_ROWS, OCR_CONFUSIONS, SLANG
from harness.domains.text.language.segments import characters, token_spans, word_spans

# The number is raised whenever the noise changes.
EDITION = "generated-2"
# By severity: the share of the places that are changed.
SHARES = (0.05, 0.1, 0.2, 0.35, 0.5)
# Few words have a slang form, so a larger share of those is changed.
SLANG_SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)
CONFUSABLE = re.compile("|".join(sorted(OCR_CONFUSIONS, key=len, reverse=True)))
SLANG_PHRASE = "|".join(map(re.escape, sorted(SLANG, key=len, reverse=True)))
HAS_SLANG = re.compile(rf"(?<![\w'’-])(?:{SLANG_PHRASE})(?![\w'’-])", re.IGNORECASE)
# Beyond ASCII, only what Unicode lists as punctuation counts.
MARK = re.compile(r"(?:[.,;:!?'’]|[^\x00-\x7f\w\s])(?!\d)")

# From and to.
Place = tuple[int, int]


@dataclass(frozen=True)
class Noise:
    places: Callable[[str], Iterable[Place]]
    change: Callable[[str, random.Random], str]
    shares: tuple[float, ...] = SHARES

    def applied(self, text: str, severity: int, seed: int) -> str:
        generator = random.Random(seed)
        places = sorted(self.places(text))
        generator.shuffle(places)
        chosen = places[: math.ceil(self.shares[severity - 1] * len(places))]
        points = list(text)
        for start, end in chosen:
            points[start:end] = [self.change(text[start:end], generator), *[""] * (end - start - 1)]
        noisy = "".join(points)
        return noisy if noisy.strip() else text


def _runs(text: str, belongs: Callable[[str], bool], shortest: int = 1) -> Iterator[Place]:
    """Find the runs of characters within a word. `belongs` is given a character without its marks."""
    for start, end in word_spans(text):
        for is_run, group in groupby(characters(text[start:end]), lambda character: belongs(character[0])):
            sizes = list(map(len, group))
            if is_run and len(sizes) >= shortest:
                yield start, start + sum(sizes)
            start += sum(sizes)


def _with_look_alikes(text: str) -> Iterator[Place]:
    return (place for place in _runs(text, lambda point: point not in "'’-") if CONFUSABLE.search(text, *place))


def _with_slang(text: str) -> Iterator[Place]:
    bounds = set(accumulate(map(len, characters(text)), initial=0))
    return (phrase.span() for phrase in HAS_SLANG.finditer(text) if bounds.issuperset(phrase.span()))


def _words_and_marks(text: str) -> Iterator[Place]:
    yield from _runs(text, str.isalpha)
    for mark in MARK.finditer(text):
        if unicodedata.category(mark[0]) == "Po" or mark[0] == "’":
            yield mark.span()


def _neighbours(letter: str) -> str:
    """The keys around it on a QWERTY keyboard."""
    for row, keys in enumerate(KEYBOARD_ROWS):
        if letter in keys:
            column = keys.index(letter)
            around = [(0, -1), (0, 1), (-1, 0), (-1, 1), (1, -1), (1, 0)]
            places = [(row + down, column + right) for down, right in around]
            return "".join(KEYBOARD_ROWS[r][c] for r, c in places if 0 <= r < 3 and 0 <= c < len(KEYBOARD_ROWS[r]))
    return ""


def _typo(word: str, generator: random.Random) -> str:
    letters = characters(word)
    at = generator.randrange(len(letters))
    start, letter, rest = "".join(letters[:at]), letters[at], "".join(letters[at + 1 :])
    typos = [start + rest, start + letter + letter + rest]
    if rest and letters[at + 1] != letter:
        typos.append("".join([start, letters[at + 1], letter, *letters[at + 2 :]]))
    if keys := _neighbours(letter.lower()):
        key = _in_case_of(letter, generator.choice(keys))
        typos += [start + key + rest, start + letter + key + rest]
    return generator.choice(typos)


def _misread(word: str, generator: random.Random) -> str:
    glyph = generator.choice(list(CONFUSABLE.finditer(word)))
    return word[: glyph.start()] + generator.choice(OCR_CONFUSIONS[glyph[0]]) + word[glyph.end() :]


def _slang(phrase: str, generator: random.Random) -> str:
    return SLANG.get(phrase.lower(), phrase)


def _case_or_punctuation(piece: str, generator: random.Random) -> str:
    if not piece[0].isalpha():
        return generator.choice(["", piece * 3])
    cases = [case for case in (piece.lower(), piece.upper(), piece.capitalize()) if case != piece]
    return generator.choice([*cases, piece + generator.choice(",.")])


def _with_unknown_word(word: str, generator: random.Random) -> str:
    """The made-up word is added, since putting it in place of a real one could change the label."""
    syllables = (generator.choice("bdfgkmpvz") + generator.choice("aeiou") for _ in range(3))
    return f"{word} {''.join(syllables)}{generator.choice('kxz')}"


def _in_case_of(letter: str, other: str) -> str:
    return other.upper() if letter.isupper() else other


NOISES = {
    "typos": Noise(lambda text: _runs(text, str.isalpha, shortest=2), _typo),
    "ocr": Noise(_with_look_alikes, _misread),
    "slang": Noise(_with_slang, _slang, SLANG_SHARES),
    "case_punctuation": Noise(_words_and_marks, _case_or_punctuation),
    "unknown_words": Noise(token_spans, _with_unknown_word),
}


@dataclass(frozen=True)
class _NoisyTexts:
    clean: Split
    kind: str
    severity: int

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        noise = NOISES[self.kind]
        sample_ids = np.arange(len(self.clean))[rows]
        texts = []
        for text, seed in zip(self.clean.inputs(sample_ids), keyed_seeds(self.kind, sample_ids).tolist(), strict=True):
            texts.append([noise.applied(part, self.severity, seed + n) for n, part in enumerate(as_text(text))])
        return np.array(texts, object)


def noisy_split(split: Split, kind: str, severity: int) -> Split:
    content = digest(split.hash, kind, severity, EDITION)
    return Split(_NoisyTexts(split, kind, severity), split.labels, content, split.paths, split.slices)
