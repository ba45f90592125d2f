import pytest

from harness.core.errors import HarnessError
from harness.domains.text.language.segments import split_words
from harness.domains.text.language.thesaurus import synonyms_in
from tests.domains.text.support import evaluate, reviews


def synonyms(wordnet, text, word, senses=2):
    return synonyms_in(text, wordnet, senses)[split_words(text).index(word)]


@pytest.mark.parametrize(
    ("text", "word", "wanted", "unwanted"),
    [
        ("they bought it", "bought", "purchased", "purchase"),
        ("she buys it", "buys", "purchases", "purchase"),
        ("the movies end", "movies", "films", "film"),
        ("the biggest one", "biggest", "largest", "large"),
        ("Movies end", "Movies", "Films", "films"),
        ("we answer it", "answer", "respond", "solution"),
        ("the answer", "answer", "solution", "respond"),
        ("a terrible day", "terrible", "dreadful", "awful"),
        ("it ends quickly", "quickly", "rapidly", "slowly"),
    ],
)
def test_a_synonym_has_the_part_of_speech_the_inflection_and_the_case(wordnet, text, word, wanted, unwanted):
    found = synonyms(wordnet, text, word)
    assert wanted in found and unwanted not in found


def test_negations_stop_words_and_names_stay(wordnet):
    assert not any(synonyms_in("It is not and never was , nor can it hardly have been Frank", wordnet, 99))


def test_no_synonym_is_an_antonym(wordnet):
    assert {"bad", "evil"} <= wordnet.antonyms("good", "adj")
    # WordNet has these in one sense, and as opposites in another.
    assert "queen" in wordnet.antonyms("king", "noun") and "queen" not in synonyms(wordnet, "the king", "king", 99)


def test_a_synonym_fits_its_article_by_its_sound(wordnet):
    assert "unique" in synonyms(wordnet, "a unparalleled win", "unparalleled")
    assert "unique" not in synonyms(wordnet, "an unparalleled win", "unparalleled")
    assert "honest" in synonyms(wordnet, "an honorable man", "honorable")


def test_a_missing_wordnet_is_named_before_any_work(pipeline, monkeypatch, tmp_path):
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(HarnessError, match=r"needs WordNet.*apt install wordnet-base.*WNSEARCHDIR"):
        evaluate(pipeline, *reviews(10), "synonyms")
