import itertools
import math

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.core.errors import HarnessError
from harness.domains.text.attacks.characters import single_edits
from harness.domains.text.batches import decode, encode
from harness.domains.text.domain import TEXTS
from harness.domains.text.language.segments import split_words
from harness.domains.text.language.thesaurus import synonyms_in
from tests.domains.text.support import evaluate, levenshtein, reviews, statuses
from tests.support import matrix

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=12)
PLENTY = {"queries": 100_000}


def neighbours(text, alphabet):
    cuts = [(text[:at], text[at:]) for at in range(len(text) + 1)]
    found = {start + letter + rest[skip:] for start, rest in cuts for letter in ["", *alphabet] for skip in (0, 1)}
    return {other for other in found if other.strip()}


def by_brute_force(model, texts, labels, variants):
    def status(text, label):
        if model.predict([text])[0] != label:
            return "clean_error"
        return "broken" if (model.predict(list(variants(text))) != label).any() else "held"

    found = [status(text, label) for text, label in zip(texts, labels, strict=True)]
    assert {"broken", "held"} <= set(found)
    return found


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4))
def test_a_batch_holds_texts_exactly(texts):
    assert decode(encode(texts)) == texts


@given(*[st.text("ab \r\né\u0301\u200d中😀", min_size=1, max_size=12)] * 2)
def test_the_distance_in_characters_is_levenshteins(first, second):
    distances = TEXTS.threat("characters").distances(encode([(first, "ab")]), encode([(second, "b")]))
    assert distances.tolist() == [levenshtein(*(regex.findall(r"\X", text) for text in (first, second))) + 1]


@pytest.mark.parametrize(
    ("changed", "share"),
    [("a dull, long film", 0.25), ("a b, c d", 0.75), ("a fine long film", math.inf), ("a fine, film", math.inf)],
)
def test_the_distance_in_words_allows_only_swaps(changed, share):
    assert TEXTS.threat("words").distances(encode([changed]), encode(["a fine, long film"])).tolist() == [share]


@given(st.text("abc ", min_size=1, max_size=5))
def test_single_edits_are_all_the_strings_at_one_edit(piece):
    lengths = range(len(piece) - 1, len(piece) + 2)
    strings = ("".join(letters) for length in lengths for letters in itertools.product("abc ", repeat=length))
    assert sorted(single_edits(piece, tuple("abc "))) == sorted(
        text for text in strings if levenshtein(piece, text) == 1
    )


def test_one_edit_equals_brute_force(pipeline):
    texts, labels = reviews(20)
    expected = by_brute_force(pipeline, texts, labels, lambda text: neighbours(text, "abcdefghijklmnopqrstuvwxyz, "))
    assert statuses(evaluate(pipeline, texts, labels, "characters@1", attack_settings=PLENTY)).tolist() == expected


def test_two_edits_equal_brute_force(pipeline):
    texts, labels = reviews(12, seed=3)
    texts = [text.partition(" is ")[2].replace(" and", " ,") for text in texts]

    def variants(text):
        return {second for first in neighbours(text, "x") for second in neighbours(first, "x")}

    result = evaluate(pipeline, texts, labels, "characters@2", attack_settings=PLENTY | {"alphabet": "x"})
    assert statuses(result).tolist() == by_brute_force(pipeline, texts, labels, variants)


@pytest.mark.parametrize(("share", "swaps"), matrix([(0.15, 1), (0.3, 2)], quick=[(0.15, 1)]))
def test_synonyms_equal_brute_force(pipeline, wordnet, share, swaps):
    texts, labels = reviews(40)

    def variants(text):
        pieces = split_words(text)
        options = synonyms_in(text, wordnet, 2)
        for places in itertools.combinations(range(1, len(pieces), 2), swaps):
            choices = [(piece, *options[at]) if at in places else (piece,) for at, piece in enumerate(pieces)]
            yield from map("".join, itertools.product(*choices))

    expected = by_brute_force(pipeline, texts, labels, variants)
    for attack in ("synonyms", "strongest:norm=words"):
        assert statuses(evaluate(pipeline, texts, labels, f"{attack}@{share}")).tolist() == expected


@pytest.mark.parametrize("attack", ["characters@2", "deepwordbug@2", "characters:access=labels@2"])
def test_successes_are_within_the_budget_and_the_queries_are_those_that_were_sent(pipeline, attack):
    texts, labels = reviews(20)
    asked = set()

    def model(batch):
        asked.update(batch)
        return pipeline.predict_proba(batch)

    result = evaluate(model, texts, labels, attack, attack_settings={"queries": 60}, model_settings={"version": 1})
    examples = result.examples()
    assert len(examples) >= 5
    assert (pipeline.predict(examples.adversarial) != examples.label).all()
    assert [levenshtein(example.clean, example.adversarial) for example in examples] == examples.distance.tolist()
    assert examples.distance.max() <= 2 and result.outcomes["queries"].max() <= 60
    # The checks on a new model ask about the clean texts and a few of noise.
    assert len(asked) <= result.outcomes["queries"].sum() + len(texts) + 20
    assert all(text.strip() for text in asked)


def test_a_model_that_returns_labels_is_broken_nearly_as_often_as_with_its_scores(pipeline):
    texts, labels = reviews(30)
    with_scores = evaluate(pipeline, texts, labels, "characters@2").success_rate
    on_labels = evaluate(lambda batch: pipeline.predict(batch), texts, labels, "characters@2").success_rate
    assert on_labels >= with_scores - 0.1 > 0.3
    with pytest.raises(HarnessError, match=r"deepwordbug needs scores.*characters, synonyms"):
        evaluate(lambda batch: pipeline.predict(batch), texts, labels, "deepwordbug")


def test_scores_that_no_single_edit_moves_do_not_end_the_search():
    def model(batch):
        return [[0.0, 2.0] if "good" in text or "fine" in text else [2.0, 0.0] for text in batch]

    assert evaluate(model, ["good , fine", "dull"], [1, 0], "characters@2").outcomes["status"].tolist().count("broken")


def test_an_outcome_depends_on_neither_the_other_texts_nor_the_other_budgets(pipeline):
    texts, labels = reviews(30)
    columns = ["status", "distance", "queries"]

    def outcomes(count, **settings):
        result = evaluate(pipeline, texts[:count], labels[:count], "deepwordbug@3", **settings)
        return result.outcomes.sort_values("sample")[columns].head(10).to_numpy().tolist()

    assert outcomes(10, batch_size=3) == outcomes(30, attack_settings={"curve": [1, 6]})


def test_a_text_whose_edits_get_no_answer_has_not_held(pipeline):
    texts, labels = reviews(10)

    def model(batch):
        scores = pipeline.predict_proba(batch)
        is_edit = np.array([text not in texts and text.startswith("the") for text in batch])
        scores[is_edit] = np.nan
        return scores

    result = evaluate(model, texts, labels, "characters@1")
    assert (
        set(statuses(result)) <= {"failed", "broken", "clean_error"}
        and "nan_output" in result.outcomes["cause"].tolist()
    )


def test_only_the_chosen_part_of_a_pair_is_edited(pipeline):
    texts, labels = reviews(12)
    pairs = [(text, text) for text in texts]

    def model(batch):
        return pipeline.decision_function([" ".join(pair) for pair in batch])

    examples = evaluate(model, pairs, labels, "characters:part=second@4").examples()
    assert len(examples) and (examples.clean[:, 0] == examples.adversarial[:, 0]).all()
    with pytest.raises(HarnessError, match=r"attack\.part is for pairs"):
        evaluate(pipeline, texts, labels, "characters:part=second")


def test_a_cascade_breaks_what_either_stage_breaks(pipeline):
    texts, labels = reviews(20)
    stages = ["deepwordbug", "characters:queries=40"]
    broken = [statuses(evaluate(pipeline, texts, labels, stage, eps=2)) == "broken" for stage in stages]
    assert ((statuses(evaluate(pipeline, texts, labels, stages, eps=2)) == "broken") == np.any(broken, 0)).all()


def test_a_comparison_says_where_the_attack_saw_more_of_one_model(pipeline, transformer):
    models = {"words": pipeline, "bert": transformer}
    options = {"attacks": ["characters:queries=40@1"], "data_settings": {"encoder": "none"}}
    compared = harness.sweep(models, *reviews(20), **options)
    assert any("gradients of some models and scores of others" in note for note in compared.notes)
    assert set(compared.changes.query("measure == 'characters_changed'")["mean"]) == {1}


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ("pgd@0.1", "pgd does not work on text data. Choose from: append, cascade, characters"),
        ("characters@1.5", "whole number"),
        ("synonyms@25", "share of the words"),
        ("corruption.fog", "There is no corruption fog"),
    ],
)
def test_an_attack_that_makes_no_sense_is_refused(pipeline, attack, message):
    with pytest.raises(HarnessError, match=message):
        evaluate(pipeline, *reviews(10), attack)
