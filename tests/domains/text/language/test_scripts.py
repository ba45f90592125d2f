"""Words, characters, attacks and noise in scripts other than English."""

import random
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.domains.text.corruptions.noise import NOISES
from harness.domains.text.example_diff import difference
from harness.domains.text.language.segments import character_edits, characters, split_words, words_changed, words_in
from tests.domains.text.support import evaluate, statuses

FAMILY = "👩\u200d👩\u200d👧"
WORDS = {
    "russian": ["этот", " ", "фильм", " ", "очень", " ", "хороший"],
    "hindi": ["यह", " ", "फिल्म", " ", "बहुत", " ", "अच्छी", " ", "है"],
    "tamil": ["இந்த", " ", "படம்", " ", "மிகவும்", " ", "நன்றாக"],
    "arabic": ["هَذَا", " ", "فِيلْمٌ", " ", "رَائِعٌ"],
    "chinese": ["我", "觉得", "电影", "很", "精彩"],
    "thai": ["ภาพยนตร์", "เรื่อง", "นี้", "ดี", "มาก"],
    "decomposed": ["un", " ", "cafe\u0301", " ", FAMILY, " ", "tre\u0300s", " ", "re\u0301ussi"],
}
TEXTS = ["".join(pieces) for pieces in WORDS.values()]
LAST_WORDS = [pieces[-1] for pieces in WORDS.values()]


def by_keywords(keywords):
    return lambda batch: np.array(
        [[0.0, 1.0] if any(word in text for word in keywords) else [1.0, 0.0] for text in batch]
    )


def stray_marks(text):
    """Those that begin a word."""
    return [word for word in text.split() if unicodedata.category(word[0]).startswith("M")]


@pytest.mark.parametrize("script", WORDS)
def test_words_are_those_that_a_reader_sees(script):
    assert words_in("".join(WORDS[script])) == [piece for piece in WORDS[script] if piece not in (" ", FAMILY)]


@given(st.text(st.sampled_from("aZ09_ '’-.,:;@\"\r\n!/"), max_size=12))
def test_english_words_are_runs_of_letters_that_hyphens_and_apostrophes_join(text):
    assert split_words(text) == re.split(r"(\w+(?:['’-]\w+)*)", text)


@given(st.text(), st.text())
def test_pieces_and_marks_add_up_to_their_texts(before, after):
    assert "".join(split_words(before)) == "".join(characters(before)) == before
    parts = difference(before[:100], after[:100])
    assert "".join(getattr(part, "before", part) for part in parts) == before[:100]
    # A look-alike or an unusual space is shown with its code.
    shown = "".join(getattr(part, "after", part) for part in parts)
    assert re.sub(r"⟨(?:. )?U\+(\w+)⟩", lambda code: chr(int(code[1], 16)), shown) == after[:100]


def test_a_letter_with_its_marks_is_one_character():
    assert character_edits((f"cafe\u0301 {FAMILY}",), ("cafx ",)) == 2
    assert character_edits(("a\r\nb",), ("ab",)) == 1
    assert words_changed(("我觉得电影很精彩",), ("我得电影很精",)) == 2


def test_a_long_repetitive_text_is_marked_where_it_changed():
    before = "so so " * 3333
    after = f"x{before[:9000]}x{before[9000:]}"
    changes = [str(part) for part in difference(before, after) if not isinstance(part, str)]
    assert changes == ["[so → xso]"] * 2 and words_changed((before,), (after,)) == 2


@pytest.mark.parametrize("attack", ["characters@1", "characters:access=labels@1", "deepwordbug@2"])
def test_one_word_that_decides_is_found_in_every_script(attack):
    result = evaluate(by_keywords(LAST_WORDS), TEXTS, [1] * len(TEXTS), attack)
    assert set(statuses(result)) == {"broken"}
    assert not any(stray_marks(text) for text in result.examples().adversarial)


def test_deepwordbug_edits_a_word_of_one_character():
    assert evaluate(by_keywords(["很"]), ["我觉得电影很精彩"], [1], "deepwordbug@1").success_rate == 1


def test_no_edit_that_joins_characters_goes_beyond_the_budget():
    # Deleting one of its spaces makes one character of three.
    text = "क् ष क् ष"

    def model(batch):
        return np.array([[len(characters(text)) * -0.01, 1.0] for text in batch])

    found = statuses(evaluate(model, [text], [1], "characters@1")).tolist()
    assert character_edits((text,), (text.replace(" ", "", 1),)) == 3 and found == ["held"]


@pytest.mark.parametrize("kind", ["typos", "case_punctuation", "unknown_words"])
def test_noise_changes_every_script_and_leaves_marks_on_their_letters(kind):
    for text in TEXTS:
        noisy = [NOISES[kind].applied(text, 5, seed) for seed in range(20)]
        assert text not in noisy and not any(map(stray_marks, noisy))


def test_noise_takes_its_share_of_words_that_no_spaces_part():
    text = "".join(random.Random(0).choices(["电影", "觉得", "演员"], k=20))
    assert len(re.findall("[a-z]+", NOISES["unknown_words"].applied(text, 3, 0))) == 4


def test_texts_without_a_synonym_are_left_out_and_counted(wordnet):
    texts = ["the movie is terrible", "this movie is very terrible", *TEXTS]
    result = evaluate(by_keywords(["is terrible", "very", *LAST_WORDS]), texts, [1] * len(texts), "synonyms")
    assert (result.success_rate, result.robust_accuracy, result.samples_left_out) == (0.5, 0.5, len(TEXTS))


@pytest.mark.parametrize(
    ("attack", "texts", "settings"),
    [
        ("synonyms", TEXTS, {}),
        ("synonyms@0.1", ["a terrible movie"], {}),
        ("deepwordbug", ["it is what it is", "?!"], {}),
        ("characters:queries=1", TEXTS, {}),
        ("corruption.ocr", TEXTS[:-1], {}),
        ("corruption.slang", TEXTS, {}),
        ("characters", TEXTS, {"corruption": "slang@3"}),
    ],
)
def test_a_job_that_changes_no_text_is_refused(wordnet, attack, texts, settings):
    with pytest.raises(HarnessError, match=r"unchanged|changes none"):
        evaluate(by_keywords(texts), texts, [1] * len(texts), attack, data_settings=settings)
