"""Undoing invisible characters, compatibility forms and look-alikes, while honest text keeps its spelling."""

import unicodedata
from collections import Counter
from functools import cache, partial

import regex

from harness.domains.text.language.disguises import FILLERS
from harness.domains.text.language.lookalikes import LATIN, PLAIN, confusable_with, lookalikes, reading, script_of

PICTURE = r"\p{Extended_Pictographic}"
EMOJI = (
    # The flag of a region such as Wales, a keycap, and any other with its selector, skin tone and joined parts.
    r"\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f|[0-9#*]\ufe0f\u20e3|"
    rf"(?:{PICTURE}(?:[\ufe0e\ufe0f]|(?=\p{{Emoji_Modifier}}|\u200d{PICTURE}))|\p{{Emoji_Presentation}})"
    rf"\p{{Emoji_Modifier}}?(?:\u200d{PICTURE}\ufe0f?\p{{Emoji_Modifier}}?)*"
)
# Persian and Mongolian are spelt with these, and the scripts of India beside a virama.
SPELLING = (
    r"(?<=[\p{Arabic}&&\p{L}]\p{M}?|\p{ccc=9})[\u200c\u200d]|\u200d(?=\p{ccc=9})|"
    r"(?<=[\p{Mongolian}&&\p{L}]\p{M}?)[\u180b-\u180f]"
)
BRAILLE_SPACE = r"(?<=[\u2801-\u28ff])\u2800+|\u2800(?=[\u2801-\u28ff])"
UNSEEN = regex.compile(
    rf"({EMOJI}|{SPELLING}|{BRAILLE_SPACE})|[\p{{Default_Ignorable_Code_Point}}\p{{Cc}}\ufff9-\ufffb{FILLERS}--\s]",
    regex.V1,
)
# NFKC would misspell Thai and Lao vowels, Korean letters and accents that stand alone, and change what 10² and 1½ say.
# It would turn the lunate sigmas, which pass for c, into letters that do not.
KEPT_FORMS = (
    rf"{EMOJI}|[\u0e33\u0eb3\u0edc\u0edd\u3131-\u318e\u03f2\u03f9\u037a\p{{Sk}}--\uff00-\uffef]|"
    r"[\p{N}&&[\p{dt=Super}\p{dt=Sub}\p{dt=Fraction}]]"
)
KEPT = regex.compile(f"({KEPT_FORMS})", regex.V1)
KEPT_IN_CJK = regex.compile(rf"({KEPT_FORMS}|[\p{{dt=Wide}}…--\p{{L}}--\p{{N}}])", regex.V1)
CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
# In a text with one of these, the dotless i is Turkish or Azerbaijani.
TURKIC = regex.compile("[ğşĞŞİə]")
DOTLESS_I = "\u0131"
# The long s passes for f, unless the text has it where an f would hardly stand.
LONG_S = "\u017f"
OLD_SPELLING = regex.compile(f"{LONG_S}[chkmnpqswz]")
SYMBOL, OPERATOR = regex.compile(r"[\p{S}\p{P}]"), regex.compile(r"\p{Sm}")
LITRE = "\u2113"
# Each look-alike of one of these passes for the others too.
STROKES, RINGS = frozenset("lI1"), frozenset("O0")


def normalised(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    text = UNSEEN.sub(lambda found: found[1] or "", text)
    if not unicodedata.is_normalized("NFKC", text):
        text = text if OLD_SPELLING.search(text) else text.replace(LONG_S, "f")
        pieces = KEPT_IN_CJK.split(text) if CJK.search(text) else KEPT.split(_word().sub(_with_forms_read, text))
        pieces[::2] = map(partial(unicodedata.normalize, "NFKC"), pieces[::2])
        text = "".join(pieces)
    return text if text.isascii() else unicodedata.normalize("NFC", _word().sub(_Scripts(text).restored, text))


class _Scripts:
    """Says which look-alikes of a text are disguises. A script is honest if some letter of it passes for no ASCII."""

    def __init__(self, text: str) -> None:
        self._letters = Counter[str]()
        self._honest: set[str] = set()
        for character, count in Counter(text).items():
            if character.isalpha():
                self._letters[script_of(character)] += count
                if not reading(character):
                    self._honest.add(script_of(character))
        self._main = max([LATIN, *sorted(self._honest)], key=self._letters.__getitem__)
        self._is_turkic = bool(TURKIC.search(text))

    def restored(self, found: regex.Match[str]) -> str:
        """Return the word in one script, if its look-alikes let it be written so."""
        word = found[0]
        if word.isascii():
            return word
        # Symbols are honest where they touch no letter, and operators also between units.
        honest = OPERATOR if any(map(str.isalpha, word)) else SYMBOL
        scripts = {script_of(each) for each in word if not (honest.match(each) or self._is_neutral(each))}
        is_of_one_other_script = len(scripts) == 1 and LATIN not in scripts
        has_nothing_to_pass_for = self._main == LATIN and not self._letters[LATIN]
        if not scripts or (is_of_one_other_script and (scripts <= self._honest or has_nothing_to_pass_for)):
            return word
        targets = [LATIN] if scripts == {LATIN} else [self._main, LATIN, *sorted(scripts & self._honest)]
        for script in targets:
            letters = [each if self._is_neutral(each) else _in_script(each, script) for each in word]
            if all(letters):
                return "".join(
                    _read_in(word, at) if script == LATIN and new != word[at] else new for at, new in enumerate(letters)
                )
        return word

    def _is_neutral(self, character: str) -> bool:
        """Digits and accents suit any word. An honest script without case may touch a word of another."""
        if character == DOTLESS_I:
            return self._is_turkic
        category = unicodedata.category(character)
        is_caseless = category not in ("Lu", "Ll", "Lt") and script_of(character) in self._honest - {LATIN}
        return character in "0123456789" or (category[0] == "M" and not reading(character)) or is_caseless


def _with_forms_read(found: regex.Match[str]) -> str:
    """Read the compatibility forms of l, I, 1, O and 0 among ASCII by their word, before NFKC takes them literally."""
    word = found[0]
    if word.isascii() or not any(map(str.isascii, word)):
        return word
    return "".join(
        each if unicodedata.is_normalized("NFKC", each) or reading(each) not in STROKES | RINGS else _read_in(word, at)
        for at, each in enumerate(word)
    )


def _read_in(word: str, at: int) -> str:
    """Return the ASCII that a look-alike passes for. The rest of its word chooses among l, I and 1, or O and 0."""
    own = reading(word[at]) or word[at]
    rivals = STROKES if own in STROKES else RINGS
    if own not in rivals:
        return own
    known = ["" if not each.isascii() and reading(each) in rivals else reading(each) or each for each in word]
    before, after = "".join(known[:at]), "".join(known[at + 1 :])
    neighbours = before[-1:] + after[:1]
    if neighbours.isdigit() and not (word[at] == LITRE and before):
        return "1" if own in STROKES else "0"
    if not neighbours.isalpha():
        return own
    if own in RINGS:
        return "O" if not at or (before + after).isupper() else own
    if not at:
        return "l" if after[0] in "aeiouy" else "I"
    return "I" if (before + after).isupper() else "l"


@cache
def _in_script(character: str, script: str) -> str:
    """Return the character, or its look-alike in this script. It is empty if there is none."""
    if script == LATIN and (plain := reading(character)):
        return plain
    if script_of(character) == script:
        return character
    alike = (other for other in lookalikes(character) if other.isalnum() and reading(other) == reading(character))
    others = [other for other in alike if script != LATIN and script_of(other) == script]
    return min(others, key=lambda other: (other.isupper() != character.isupper(), other), default="")


@cache
def _word() -> regex.Pattern[str]:
    """A word is a run of letters that have a case, of marks, and of whatever passes for an ASCII letter or digit."""
    passing = {other for plain in PLAIN for other in confusable_with(plain)}
    listed = "".join(sorted(other for other in passing if not other.isascii()))
    return regex.compile(rf"[\p{{LC}}\p{{M}}0-9{listed}--{PICTURE}]+", regex.V1)
