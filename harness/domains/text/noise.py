"""Natural noise in five severities. Each severity makes the changes of the one below, and more."""

import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split
from harness.core.hashing import digest
from harness.core.seeds import keyed_seeds
from harness.domains.text.batches import as_text
from harness.domains.text.noise_tables import KEYBOARD_ROWS, OCR_CONFUSIONS, SLANG

# The number is raised whenever the noise changes.
EDITION = "generated-1"
# By severity: the share of the places that are changed.
SHARES = (0.05, 0.1, 0.2, 0.35, 0.5)
# Few words have a slang form, so a larger share of those is changed.
SLANG_SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)
CONFUSABLE = re.compile("|".join(sorted(OCR_CONFUSIONS, key=len, reverse=True)))


@dataclass(frozen=True)
class Noise:
    places: re.Pattern[str]
    change: Callable[[str, random.Random], str]
    shares: tuple[float, ...] = SHARES

    def applied(self, text: str, severity: int, seed: int) -> str:
        generator = random.Random(seed)
        places = list(self.places.finditer(text))
        generator.shuffle(places)
        chosen = places[: math.ceil(self.shares[severity - 1] * len(places))]
        changes = {place.start(): self.change(place[0], generator) for place in chosen}
        noisy = self.places.sub(lambda place: changes.get(place.start(), place[0]), text)
        return noisy if noisy.strip() else text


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
    at = generator.randrange(len(word))
    start, letter, rest = word[:at], word[at], word[at + 1 :]
    typos = [start + rest, start + letter + letter + rest]
    if rest and rest[0] != letter:
        typos.append(start + rest[0] + letter + rest[1:])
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


SLANG_PHRASE = "|".join(map(re.escape, sorted(SLANG, key=len, reverse=True)))
NOISES = {
    "typos": Noise(re.compile(r"[^\W\d_]{2,}"), _typo),
    "ocr": Noise(re.compile(rf"\b\w*?(?:{CONFUSABLE.pattern})\w*"), _misread),
    "slang": Noise(re.compile(rf"(?<![\w'’-])(?:{SLANG_PHRASE})(?![\w'’-])", re.IGNORECASE), _slang, SLANG_SHARES),
    "case_punctuation": Noise(re.compile(r"[^\W\d_]+|[.,;:!?'’](?!\d)"), _case_or_punctuation),
    "unknown_words": Noise(re.compile(r"\S+"), _with_unknown_word),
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
