"""WordNet's database files, as Princeton publishes them and Debian packs them: https://wordnet.princeton.edu"""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.core.errors import HarnessError, NotInstalled
from harness.core.hashing import digest, file_digest

# The parts of speech, as the files are named.
PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
BY_LETTER = {"n": "noun", "v": "verb", "a": "adj", "s": "adj", "r": "adv"}
BY_DIGIT = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}
FILES = (*(f"{kind}.{part}" for kind in ("index", "data") for part in PARTS_OF_SPEECH), "cntlist.rev")
DEBIAN_FOLDER = Path("/usr/share/wordnet")
ANTONYM = "!"
FIX = (
    "Install it (apt install wordnet-base), or unpack WordNet 3.0 from wordnet.princeton.edu and set WNSEARCHDIR to "
    "its folder dict."
)

# A part of speech, and an offset in its data file.
SenseId = tuple[str, str]


@dataclass(frozen=True)
class Sense:
    words: tuple[str, ...]
    opposites: tuple[SenseId, ...]


class WordNet:
    def __init__(self, folder: Path) -> None:
        self.hash = digest([file_digest(folder / name) for name in FILES])
        self._index = {part: _by_first_field(folder / f"index.{part}") for part in PARTS_OF_SPEECH}
        self._data = {part: _by_first_field(folder / f"data.{part}") for part in PARTS_OF_SPEECH}
        # By lemma and part of speech: how often it occurs in WordNet's tagged texts.
        self.counts = Counter[tuple[str, str]]()
        for key, rest in _by_first_field(folder / "cntlist.rev").items():
            lemma, _, sense = key.partition("%")
            self.counts[lemma, BY_DIGIT[sense[0]]] += int(rest.split()[-1])

    def senses(self, lemma: str, part: str) -> list[SenseId]:
        """The commonest first."""
        fields = self._index[part].get(lemma, "").split()
        return [(part, offset) for offset in fields[-int(fields[1]) :]] if fields else []

    def sense(self, sense_id: SenseId) -> Sense:
        part, offset = sense_id
        fields = self._data[part][offset].split()
        pointers_at = 3 + 2 * int(fields[2], 16)
        # An adjective may end in a mark such as (p), for where it can stand.
        words = tuple(word.partition("(")[0] for word in fields[3:pointers_at:2])
        pointers = [fields[at : at + 3] for at in range(pointers_at + 1, pointers_at + 4 * int(fields[pointers_at]), 4)]
        return Sense(words, tuple((BY_LETTER[letter], to) for symbol, to, letter in pointers if symbol == ANTONYM))

    def antonyms(self, lemma: str, part: str) -> set[str]:
        """Return the antonyms of any of the word's senses."""
        opposites = (opposite for sense in self.senses(lemma, part) for opposite in self.sense(sense).opposites)
        return {word for opposite in opposites for word in self.sense(opposite).words}


def open_wordnet() -> WordNet:
    """Open the folder in WNSEARCHDIR, which is WordNet's own variable for it, or else Debian's."""
    return _opened(Path(os.environ.get("WNSEARCHDIR") or DEBIAN_FOLDER).expanduser())


@cache
def _opened(folder: Path) -> WordNet:
    try:
        return WordNet(folder)
    except OSError as error:
        raise NotInstalled(f"synonyms needs WordNet, and cannot read {error.filename}. {FIX}") from error
    except (ValueError, LookupError) as error:
        raise HarnessError(f"The WordNet in {folder} is damaged. {FIX}") from error


def _by_first_field(path: Path) -> dict[str, str]:
    # The lines of the licence begin with spaces.
    lines = (line for line in path.read_text(encoding="utf-8").splitlines() if line and not line.startswith(" "))
    return dict(line.split(" ", 1) for line in lines)
