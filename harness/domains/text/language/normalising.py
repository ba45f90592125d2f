"""Undoing invisible characters, compatibility forms and look-alikes, while honest text keeps its spelling."""

import unicodedata
from collections import Counter
from functools import cache, partial

import regex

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
    r"(?<=[\p{Arabic}&&\p{L}]\p{M}?|\p{ccc=9})[\u200c\u200d]|\u200d(?=\p{ccc=9})|(?<=\p{Mongolian})[\u180b-\u180f]"
)
UNSEEN = regex.compile(rf"({EMOJI}|{SPELLING})|[\p{{Default_Ignorable_Code_Point}}\p{{Cc}}--\s]", regex.V1)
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


def normalised(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    text = UNSEEN.sub(lambda found: found[1] or "", text)
    if not unicodedata.is_normalized("NFKC", text):
        pieces = (KEPT_IN_CJK if CJK.search(text) else KEPT).split(text)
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
        scripts = {script_of(each) for each in word if each.isalnum() and not self._is_neutral(each)}
        is_of_one_other_script = len(scripts) == 1 and LATIN not in scripts
        has_nothing_to_pass_for = self._main == LATIN and not self._letters[LATIN]
        if not scripts or (is_of_one_other_script and (scripts <= self._honest or has_nothing_to_pass_for)):
            return word
        targets = [LATIN] if scripts == {LATIN} else [self._main, LATIN, *sorted(scripts & self._honest)]
        for script in targets:
            letters = [each if self._is_neutral(each) else _in_script(each, script) for each in word]
            if all(letters):
                return "".join(letters)
        return word

    def _is_neutral(self, character: str) -> bool:
        """Digits and marks suit any word. An honest script without case may touch a word of another."""
        if character == DOTLESS_I:
            return self._is_turkic
        category = unicodedata.category(character)
        is_caseless = category not in ("Lu", "Ll", "Lt") and script_of(character) in self._honest - {LATIN}
        return character in "0123456789" or category[0] == "M" or is_caseless


@cache
def _in_script(character: str, script: str) -> str:
    """Return the character, or its look-alike in this script. It is empty if there is none."""
    if script == LATIN and (plain := reading(character)):
        return plain
    if script_of(character) == script:
        return character
    others = [other for other in lookalikes(character) if script != LATIN and script_of(other) == script]
    return min(others, key=lambda other: (other.isupper() != character.isupper(), other), default="")


@cache
def _word() -> regex.Pattern[str]:
    """A word is a run of letters that have a case, of marks, and of whatever passes for an ASCII letter or digit."""
    passing = {other for plain in PLAIN for other in confusable_with(plain)}
    listed = "".join(sorted(other for other in passing if not other.isascii()))
    return regex.compile(rf"[\p{{LC}}\p{{M}}0-9{listed}--{PICTURE}]+", regex.V1)
