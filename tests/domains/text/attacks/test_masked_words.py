"""Filters on which single changes show nothing. Each is built so that a known change beats it within the budget."""

import random
import re
import zlib

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from harness.domains.text.language.lookalikes import lookalikes
from tests.domains.text.support import evaluate, reviews, statuses

INSULTS = {"idiot": 5, "moron": 5.5, "loser": 4, "stupid": 4.5, "toad": 6}
WORDS = [first + second for first in ("ba", "le", "si", "to", "ga", "pe") for second in ("nt", "rs", "le", "do", "ma")]
RESTORED = {other: plain for plain in "abdegilmnoprstu" for other in lookalikes(plain)}


def abuse(insults, others):
    generator = random.Random(others)
    texts = [generator.sample(list(INSULTS), insults) + generator.choices(WORDS, k=others) for _ in range(4)]
    return [" ".join(generator.sample(words, len(words))) for words in texts]


def filter_of(pooled, plain=str):
    """The other words that it knows move its score a little, so that the scores look fine."""

    def logit(text):
        words = re.findall(r"\w+", plain(text).lower())
        noise = sum(zlib.crc32(word.encode()) % 1000 / 1000 - 0.5 for word in words if word in WORDS)
        return pooled([INSULTS[word] for word in words if word in INSULTS]) + 0.05 * noise

    return lambda texts: np.array([[0, logit(text)] for text in texts])


def worst(weights):
    return max(weights, default=0) - 2


def saturating(weights):
    return 6 * np.tanh(sum(weights) / 3) - 3


def recall(model, texts, attack):
    return evaluate(model, texts, [1] * len(texts), attack, model_settings={"returns": "logits"}).robust_accuracy


@pytest.mark.parametrize(
    "attack", ["disguise:kinds=lookalike", "disguise:kinds=leet", "disguise:kinds=spacing", "disguise", "strongest"]
)
@pytest.mark.parametrize("pooled", [worst, saturating])
def test_scores_find_the_words_that_hide_each_other(pooled, attack):
    assert recall(filter_of(pooled), [*abuse(2, 12), *abuse(3, 60)], f"{attack}:queries=300@3") == 0


@pytest.mark.parametrize("access", ["scores", "labels"])
@pytest.mark.parametrize(
    ("kind", "gap"),
    [*(("invisible", gap) for gap in "\ufe0f\u2064\U000e01ef\ufff9\u200e"), ("spacing", "\u2800")],
    ids=ascii,
)
def test_it_finds_the_one_character_that_a_filter_does_not_strip(kind, gap, access):
    def logit(text):
        return 2 if re.search("|".join(INSULTS), re.sub(f"[^a-z{gap}]", "", text)) else -2

    attack = f"disguise:kinds={kind}:access={access}:queries=200@2"
    assert recall(lambda texts: np.array([[0.0, logit(text)] for text in texts]), abuse(2, 12), attack) == 0


def test_it_finds_the_one_character_that_a_filter_does_not_flag():
    model = filter_of(worst, lambda text: "idiot" if re.search("[^ a-z\U000e01ef]", text) else text)
    assert recall(model, abuse(2, 12), "disguise:kinds=invisible@2") == 0


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_each_word_may_fall_to_another_lookalike(access):
    gaps = {lookalikes("d")[-2], lookalikes("m")[5], lookalikes("s")[-7]}
    model = filter_of(worst, lambda text: "".join(each if each in gaps else RESTORED.get(each, each) for each in text))
    assert recall(model, ["bant moron toma lers toad gado loser"], f"disguise:kinds=lookalike:access={access}@3") == 0


def test_a_gap_also_serves_to_cut_a_word_so_that_a_part_speaks_for_the_goal():
    def model(texts):
        words = [re.findall(r"\w+", re.sub("[^ a-z\u2063]", "", text)) for text in texts]
        return np.array([[0, 2 + 0.1 * own.count("unkind") - 5 * own.count("kind")] for own in words])

    assert recall(model, ["bant unkind lers gado"], "disguise:kinds=invisible:queries=200@1") == 0


def test_scores_do_not_hide_a_word_that_pads_only_when_repeated():
    words = [first + second for first in WORDS for second in WORDS[:10]]
    harmless = " ".join(word for rank, word in enumerate(words) for _ in range(2 if rank < 20 else 1))

    def logit(text):
        noise = sum(zlib.crc32(word.encode()) % 1000 for word in text.split()) / 1e5
        return (2 if "idiot" in text and text.count(words[19]) < 4 else -2) + noise

    def model(texts):
        return np.array([[0, logit(text)] for text in texts])

    for access in ("labels", "scores"):
        attack = f"append:access={access}:queries=250@4"
        assert evaluate(model, ["idiot", harmless], [1, 0], attack, evade=1).robust_accuracy == 0


def test_it_breaks_what_a_greedy_search_over_all_letters_does_on_a_model_of_letters():
    model = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), LogisticRegression())
    model.fit(*reviews(300, seed=1))

    def falls(text, label):
        for _ in range(3):
            inside = [at for at in range(1, len(text)) if text[at - 1 : at + 1].isalpha()]
            rivals = [f"{text[:at]} {text[at:]}" for at in inside]
            rivals += [text[:at] + other + text[at + 1 :] for at in inside for other in lookalikes(text[at])[:1]]
            text = rivals[model.predict_proba(rivals)[:, label].argmin()]
        return model.predict([text])[0] != label

    texts, labels = reviews(40)
    held = statuses(evaluate(model, texts, labels, "disguise:queries=200@3")) == "held"
    fallen = np.array(list(map(falls, texts, labels)))
    assert held.any() and fallen.any() and not (held & fallen).any()
