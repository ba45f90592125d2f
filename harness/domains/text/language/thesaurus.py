"""The synonyms that fit a word where it stands in an English text."""

import re
from collections import Counter
from functools import lru_cache

from harness.core.errors import imported
from harness.domains.text.language.segments import split_words
from harness.domains.text.language.stop_words import NEGATIONS, STOP_WORDS, word_set
from harness.domains.text.language.wordnet import WordNet

# For each part of speech: its name in LemmInflect, and its inflections as Penn tags, the plain form first.
INFLECTIONS = {
    "noun": ("NOUN", ("NN", "NNS")),
    "verb": ("VERB", ("VB", "VBZ", "VBD", "VBN", "VBG")),
    "adj": ("ADJ", ("JJ", "JJR", "JJS")),
    "adv": ("ADV", ("RB", "RBR", "RBS")),
}
MODALS = word_set("can could may might must shall should will would")
# WordNet knows these as nouns or adjectives, which they seldom are.
FUNCTION_WORDS = word_set("one like even still well much many less least way yet also else enough despite unlike")
LEFT_ALONE = STOP_WORDS | NEGATIONS | MODALS | FUNCTION_WORDS
# The parts of speech that can follow these words.
AFTER = (
    (word_set("a an the my your his its our their every"), ("noun", "adj", "adv")),
    (MODALS | word_set("i we they he she"), ("verb", "adv")),
    (word_set("very too so quite"), ("adj", "adv")),
)
# A word is swapped only if one reading of it has this share of its uses in WordNet's tagged texts.
CLEAR_SHARE = 2 / 3
SHORTEST = 3


def synonyms_in(text: str, wordnet: WordNet, senses: int) -> list[tuple[str, ...]]:
    """Return what may stand for each piece of `split_words(text)`."""
    pieces = split_words(text)
    options: list[tuple[str, ...]] = [()] * len(pieces)
    for index in range(1, len(pieces), 2):
        word = pieces[index]
        begins_sentence = index == 1 or bool(re.search(r"[.!?]", pieces[index - 1]))
        # A capital within a sentence marks a name.
        if not (word.islower() or word.isupper() or (word.istitle() and begins_sentence)):
            continue
        before = pieces[index - 2].lower() if index > 1 and pieces[index - 1].isspace() else ""
        parts = next((parts for words, parts in AFTER if before in words), tuple(INFLECTIONS))
        found = _synonyms(word.lower(), parts, wordnet, senses)
        if before in ("a", "an"):
            found = tuple(synonym for synonym in found if _article(synonym) == before)
        options[index] = tuple(_in_case_of(word, synonym) for synonym in found)
    return options


@lru_cache(maxsize=100_000)
def _synonyms(word: str, parts: tuple[str, ...], wordnet: WordNet, senses: int) -> tuple[str, ...]:
    reading = _reading(word, parts, wordnet) if _may_swap(word) else None
    if reading is None:
        return ()
    lemma, part = reading
    tags = _tags(word, lemma, part)
    antonyms = wordnet.antonyms(lemma, part)
    found = []
    for sense in wordnet.senses(lemma, part)[:senses]:
        for other in wordnet.sense(sense).words:
            # A reader takes the synonym in one of its own common senses, so this must be among those.
            if other == lemma or other in antonyms or sense not in wordnet.senses(other, part)[:senses]:
                continue
            forms = [_forms(other, tag) for tag in tags]
            # Where the word could be either of two inflections, the synonym must be both.
            found += [form for form in forms[0][:1] if all(form in others for others in forms)]
    return tuple(form for form in dict.fromkeys(found) if form != word and _may_swap(form))


@lru_cache(maxsize=100_000)
def _article(word: str) -> str:
    """Choose the article by the sound: an hour, and a unique one."""
    return imported("inflect", "text").engine().a(word).partition(" ")[0]


def _may_swap(word: str) -> bool:
    return len(word) >= SHORTEST and bool(re.fullmatch("[a-z]+", word)) and word not in LEFT_ALONE


def _reading(word: str, parts: tuple[str, ...], wordnet: WordNet) -> tuple[str, str] | None:
    """Return the word's lemma and part of speech, or None where those are in doubt."""
    lemmas = imported("lemminflect", "text").getAllLemmas(word)
    uses = Counter[tuple[str, str]]()
    for part in parts:
        for lemma in dict.fromkeys([word, *lemmas.get(INFLECTIONS[part][0], ())]):
            if wordnet.senses(lemma, part) and _tags(word, lemma, part):
                uses[lemma, part] = wordnet.counts[lemma, part] + 1
    for reading, count in uses.most_common(1):
        if count >= CLEAR_SHARE * uses.total():
            return reading
    return None


def _tags(word: str, lemma: str, part: str) -> list[str]:
    """The inflections of the lemma that the word could be."""
    plain, *others = INFLECTIONS[part][1]
    if word == lemma and part != "verb":
        return [plain]
    return [tag for tag in (plain, *others) if word in _forms(lemma, tag)]


def _forms(lemma: str, tag: str) -> tuple[str, ...]:
    """Inflect by LemmInflect's dictionary alone, since its rules would make up forms of rare words."""
    lemminflect = imported("lemminflect", "text")
    return tuple(lemminflect.getInflection(lemma, tag, inflect_oov=False))


def _in_case_of(word: str, synonym: str) -> str:
    if word.islower():
        return synonym
    return synonym.upper() if word.isupper() else synonym.capitalize()
